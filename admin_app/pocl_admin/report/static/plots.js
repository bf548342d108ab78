// Draws each `.plot` from the JSON beside it, in the colours of the style sheet.
"use strict";

const narrow = matchMedia("(max-width: 640px)");

function inTheme(json) {
  const style = getComputedStyle(document.documentElement);
  return JSON.parse(json, (_, value) => {
    const variable = typeof value === "string" && /^var\((--[\w-]+)\)$/.exec(value);
    return (variable && style.getPropertyValue(variable[1]).trim()) || value;
  });
}

function plotTemplate() {
  const axis = {
    automargin: true,
    zeroline: false,
    gridcolor: "var(--line)",
    hoverformat: ".4~g",
    ticklabelstandoff: 6,
    title: { standoff: 6, font: { size: 12 } },
    ticks: "",
    fixedrange: matchMedia("(pointer: coarse)").matches,
  };
  const layout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "var(--soft)" },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    margin: { l: 8, r: 12, t: 8, b: 8 },
    xaxis: axis,
    yaxis: axis,
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { bgcolor: "var(--ink)", bordercolor: "var(--ink)", font: { color: "var(--card)" } },
    modebar: { bgcolor: "var(--card)", color: "var(--soft)", activecolor: "var(--accent)" },
    uniformtext: { minsize: 11, mode: "hide" },
  };
  return inTheme(JSON.stringify({ layout }));
}

async function drawPlots(root = document) {
  for (const plot of root.querySelectorAll(".plot")) {
    const { data, layout } = inTheme(plot.nextElementSibling.textContent);
    if (narrow.matches && layout.meta) layout.yaxis.ticktext = layout.meta.narrow_ticks;
    // A fixed `uirevision` keeps the reader's zoom when new data arrives.
    await Plotly.react(plot, data, { ...layout, template: plotTemplate(), uirevision: 1 }, {
      responsive: true,
      displaylogo: false,
      displayModeBar: narrow.matches ? false : "hover",
      modeBarButtons: [["resetScale2d", "toImage"]],
      toImageButtonOptions: { format: "svg", filename: plot.parentElement.id },
    });
    await new Promise(setTimeout);
  }
}

for (const query of [narrow, matchMedia("(prefers-color-scheme: dark)")]) {
  query.addEventListener("change", () => window.Plotly && drawPlots());
}
