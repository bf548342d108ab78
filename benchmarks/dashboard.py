"""Time every page of the dashboard on a ledger of 1,000 rounds and a million transfers.

    python benchmarks/dashboard.py [--browser]

The ledger is built once, through the real contracts with made-up weights, and kept for later runs.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import platformdirs
import requests

from pocl.cli.output import print_table
from pocl_chaincode.encoding import digest
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.identity import Identity
from pocl_network.spec.ports import free_ports
from pocl_service.configs import AdminConfig, dump_config

TESTS = Path(__file__).parent.parent / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "dashboard")]

from busy_network import build, list_pages  # noqa: E402

LIMIT = 300
"""Milliseconds."""

REPEATS = 5
_LOADED = "performance.getEntriesByType('navigation')[0].loadEventStart"
_DRAWN = """async () => {
  while (document.querySelector(".plot:empty")) await new Promise(requestAnimationFrame);
  return performance.now();
}"""


@contextmanager
def admin_app(ledger: Path) -> Iterator[tuple[str, requests.Session]]:
    """A new `pocl serve admin`, and a session that has logged in to it and seen no page."""
    with tempfile.TemporaryDirectory() as scratch, requests.Session() as session:
        folder, address = Path(scratch), f"127.0.0.1:{next(free_ports())}"
        Identity("test", "g1", bytes.fromhex(digest("g1"))).save(folder / "key")
        config = AdminConfig(
            organisation="org1", key=folder / "key", folder=folder, embedded=ledger, listen=address
        )
        (folder / "admin.yaml").write_bytes(dump_config(config))
        command = [sys.executable, "-m", "pocl", "serve", "admin", str(folder / "admin.yaml")]
        url, session.trust_env = f"http://{address}", False
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr and any("serves on" in line for line in server.stderr)
                password = {"password": (folder / "password").read_text()}
                session.post(f"{url}/login", password, allow_redirects=False).raise_for_status()
                yield url, session
            finally:
                server.kill()


def fetch(session: requests.Session, url: str) -> float:
    began = time.perf_counter()
    response = session.get(url, allow_redirects=False)
    assert response.status_code == 200, f"{url}: {response.status_code}"
    return (time.perf_counter() - began) * 1000


def fill_in(session: requests.Session, url: str) -> float:
    """Refresh as an open page does, until it has the whole history."""
    began = time.perf_counter()
    while 'id="loading"' in session.get(url, headers={"X-Refresh": "1"}).text:
        pass
    return (time.perf_counter() - began) * 1000


def time_server(ledger: Path, path: str) -> list[float]:
    with admin_app(ledger) as (url, session):
        cold, rest = fetch(session, url + path), fill_in(session, url + path)
        warm = statistics.median(fetch(session, url + path) for _ in range(REPEATS))
    return [cold, warm, cold + rest]


def time_browser(ledger: Path, paths: list[str]) -> Iterator[list[float]]:
    """On a warm server: until the page has loaded, and until its plots are drawn."""
    from playwright.sync_api import sync_playwright

    with admin_app(ledger) as (url, session), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        cookies = session.cookies.get_dict().items()
        page.context.add_cookies([{"name": k, "value": v, "url": url} for k, v in cookies])
        for path in paths:
            fill_in(session, url + path)
            samples = []
            for _ in range(REPEATS):
                page.goto(url + path)
                drawn = page.evaluate(_DRAWN)
                samples.append((page.evaluate(_LOADED), drawn))
            yield [statistics.median(column) for column in zip(*samples, strict=True)]


@click.command(help=__doc__)
@click.option("--rounds", default=1_000, show_default=True)
@click.option("--transfers", default=1_000, show_default=True, help="In each round.")
@click.option("--miners", default=10, show_default=True)
@click.option("--tracks", default=3, show_default=True)
@click.option("--cache", type=Path, default=platformdirs.user_cache_path("pocl") / "benchmarks")
@click.option("--browser", is_flag=True, help="Also time the pages in Chromium.")
def main(rounds: int, transfers: int, miners: int, tracks: int, cache: Path, browser: bool) -> None:
    ledger = cache.absolute() / f"dashboard-{rounds}-{transfers}-{miners}-{tracks}.sqlite"
    if not ledger.exists():
        click.echo(f"Building {ledger}", err=True)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, "ledger.sqlite")
            build(draft, miners, tracks, rounds, transfers).ledger.close()
            draft.rename(ledger)
    with EmbeddedLedger(ledger) as books:
        pages = list_pages(books)
    times = {name: time_server(ledger, path) for name, path in pages.items()}
    columns = ["page", "cold", "warm", "cold, with all history"]
    if browser:
        columns += "loaded in Chromium", "plots drawn"
        for name, more in zip(pages, time_browser(ledger, list(pages.values())), strict=True):
            times[name] += more
    rows = ([name, *map(round, row)] for name, row in times.items())
    print_table(columns, rows, "Milliseconds")
    if slow := [name for name, (cold, warm, *_) in times.items() if max(cold, warm) >= LIMIT]:
        raise click.ClickException(f"{LIMIT} ms or more: {', '.join(slow)}")


if __name__ == "__main__":
    main()
