// Keeps a page up to date: waits for the ledger's next event, fetches the page again, and swaps
// the sections that changed. What the reader has typed, opened or focused stays.
"use strict";

const main = document.querySelector("main");
const FOCUSABLE = "a, button, summary, [tabindex]";
const served = new Map([...main.children].map((section) => [section.id, section.outerHTML]));
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
let clockOffset = Number(main.dataset.now) - Date.now();
let plotly;

function showSpan(seconds) {
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

function tick() {
  for (const clock of main.querySelectorAll("[data-deadline]")) {
    const left = Math.ceil((clock.dataset.deadline - Date.now() - clockOffset) / 1000);
    clock.textContent = left > 0 ? showSpan(left) : `${showSpan(-left)} late`;
    clock.classList.toggle("overdue", left <= 0);
  }
}

// Plotly is large, so it loads after the page shows, and only where there is a plot.
async function draw(section) {
  if (!section.querySelector(".plot")) return;
  plotly ??= new Promise((onload, onerror) => {
    const script = Object.assign(document.createElement("script"), { onload, onerror });
    script.src = main.dataset.plotly;
    document.head.append(script);
  });
  try {
    await plotly;
    await drawPlots(section);
  } catch {
    plotly = undefined;
    for (const plot of section.querySelectorAll(".plot:empty")) {
      plot.textContent = "This plot could not be drawn. Reload the page, or take its CSV.";
    }
  }
}

function swap(old, fresh) {
  const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const folds = fresh.querySelectorAll("details");
  old.querySelectorAll("details").forEach((fold, at) => folds[at]?.toggleAttribute("open", fold.open));
  const scrolled = old.querySelector(".scroll")?.scrollLeft ?? 0;
  const [plot, place] = [old, fresh].map((section) => section.querySelector(".plot"));
  if (plot && place) {
    plot.style.height = place.style.height;
    place.replaceWith(plot);
  }
  old.replaceWith(fresh);
  fresh.querySelector(".scroll")?.scrollTo(scrolled, 0);
  fresh.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

async function ask(address) {
  const response = await fetch(address, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(30_000),
  });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function refresh() {
  const page = new DOMParser().parseFromString(await (await ask(location.href)).text(), "text/html");
  const next = page.querySelector("main");
  const sections = [...next.children];
  document.title = page.title;
  Object.assign(main.dataset, next.dataset);
  if (!next.dataset.changes) location.reload();
  clockOffset = Number(next.dataset.now) - Date.now();
  const shown = new Map([...main.children].map((section) => [section.id, section]));
  for (const [id, section] of shown) {
    if (!sections.some((fresh) => fresh.id === id)) section.remove();
  }
  const changed = [];
  sections.forEach((fresh, at) => {
    const old = shown.get(fresh.id);
    if (old && served.get(fresh.id) === fresh.outerHTML) return;
    served.set(fresh.id, fresh.outerHTML);
    if (old) swap(old, fresh);
    else main.insertBefore(fresh, main.children[at] ?? null);
    changed.push(fresh);
  });
  tick();
  for (const section of changed) await draw(section);
}

async function follow() {
  const offline = document.getElementById("offline");
  while (main.dataset.changes) {
    let rest = 300;
    try {
      const isBehind = document.getElementById("loading") || !offline.hidden;
      if (!document.hidden && (isBehind || (await (await ask(main.dataset.changes)).json()).changed)) {
        const began = Date.now();
        await refresh();
        // Under a stream of transfers, an open page must leave the admin app time for its work.
        if (!isBehind) rest = Math.max(rest, 3 * (Date.now() - began));
        offline.hidden = true;
      }
    } catch {
      offline.hidden = false;
      rest = 2000;
    }
    await pause(Math.min(rest, 3000));
  }
}

document.addEventListener("submit", (event) => {
  const { confirm: question, busy } = event.target.dataset;
  if (question && !confirm(question)) return event.preventDefault();
  if (event.target.method !== "post") return;
  event.submitter.disabled = true;
  if (busy) event.submitter.textContent = busy;
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    document.querySelector("[type=search]").focus();
  }
});

// The back button can bring a page back as it was left, with its buttons disabled.
addEventListener("pageshow", (event) => event.persisted && location.reload());

addEventListener("load", () => {
  main.querySelector(".sought")?.scrollIntoView({ block: "center" });
  draw(main);
  follow();
});
tick();
setInterval(tick, 500);
