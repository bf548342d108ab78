import re
import threading
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from busy_network import PASSWORD, create_app, list_pages
from playwright.sync_api import expect
from werkzeug.serving import make_server

from pocl_admin.report import render_report
from pocl_chaincode.calls import Apply, Decline, Transfer
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Role, Settings
from pocl_chaincode.tables import CONTEST, ROUND
from pocl_chaincode.tally import WHOLE, read_standings
from services.admin_apps import Services

MARKUP = "=1+1</script><img src=x onerror=alert(1)><b>bold</b>"


def log_in(page, url, password):
    page.goto(url)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def await_plots(page):
    expect(page.locator(".plot:not(:has(.main-svg))")).to_have_count(0)


@contextmanager
def serve(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture
def url(network, page, tmp_path):
    with serve(create_app(network.ledger, tmp_path)) as url:
        log_in(page, url, PASSWORD)
        yield url


def test_an_operator_submits_a_task_plays_a_round_and_finds_a_transfer(page, tmp_path):
    miners = ["m1", "m2", "m3"]
    with Services(tmp_path, processes=True) as net:
        net.found(Settings(winners=3), miner=miners, aggregator=["a1"], wallet=["w1", "w2"])
        for name in miners:
            net.start_worker("miner", name)
        (transfer,) = net.ledger.require(net.key("w1").sign(Transfer("w2", 12 * MONEY)))
        asked = []
        page.on("request", lambda request: asked.append(request.url))

        log_in(page, net.urls["org1"], (tmp_path / "org1" / "password").read_text())
        page.get_by_role("link", name="Submit a task").first.click()
        page.get_by_label("Name").fill("first")
        page.get_by_role("button", name="Submit the task").click()
        expect(page.get_by_role("alert")).to_have_text("Task first is in the queue.")
        page.get_by_role("link", name="Round", exact=True).click()
        page.get_by_role("button", name="Start round 1 of first").click()
        expect(page.locator("#headline")).to_contain_text("Open")

        page.evaluate("window.neverReloaded = true")
        expect(page.locator("[data-label='waiting for']")).to_have_text("a1")
        net.start_worker("aggregator", "a1", through="org2")
        expect(page.locator("#headline")).to_contain_text("Settled")
        (track,) = net.ledger.need(ROUND, 1).tracks
        expect(page.locator("#tracks")).to_contain_text(track.model[:10])
        expect(page.locator("#test-accuracy .point")).to_have_count(1)
        assert page.evaluate("window.neverReloaded")

        page.keyboard.press("/")
        page.keyboard.type(f"{transfer.id[:12]}\n")
        page.get_by_role("link", name=transfer.id[:10]).click()
        page.get_by_role("link", name="block 1").click()
        expect(page.locator("tr:has(.sought)")).to_have_text(re.compile("w1w212.000000"))
        assert all(address.startswith(net.urls["org1"]) for address in asked)


def test_markup_stays_text_in_pages_plots_and_the_report(network, page, url, tmp_path):
    network.reason = MARKUP
    network.do("newcomer", Apply(Role.MINER, None, {"country": MARKUP}))
    view = network.start()
    network.do("m4", Decline(9, view.awaiting("m4")[0].id, MARKUP))
    network.finish()
    network.play()
    report = tmp_path / "report.html"
    report.write_text(render_report(network.ledger, {"m1": 10}), "utf-8")

    for address in (
        f"{url}/governance",
        f"{url}/search?q={quote(MARKUP)}",
        f"{url}/miners",
        report.as_uri(),
    ):
        page.goto(address)
        await_plots(page)
        expect(page.locator("main")).to_contain_text(MARKUP, use_inner_text=True)
        assert page.locator("main :is(img, b)").count() == 0
    page.locator("#digits-winners .point").last.hover(force=True)
    expect(page.locator("#digits-winners .hovertext")).to_contain_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_label("Disqualifications and absences as CSV").click()
    assert f",'{MARKUP}," in download.value.path().read_text()


def test_every_page_draws_and_fits_a_phone(network, page, url):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in list_pages(network.ledger).values():
        page.goto(url + path)
        await_plots(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_an_update_keeps_what_is_typed_and_an_outage_is_shown(network, page, url):
    page.goto(f"{url}/governance")
    page.get_by_label("Amount").fill("12")
    network.do("newcomer", Apply(Role.MINER))
    expect(page.locator("#proposals")).to_contain_text("Admit newcomer")
    expect(page.get_by_label("Amount")).to_have_value("12")
    expect(page.get_by_label("Amount")).to_be_focused()

    page.context.set_offline(True)
    network.do("another", Apply(Role.MINER))
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#proposals")).to_contain_text("Admit another")
    expect(page.locator("#offline")).to_be_hidden()


def test_a_miner_sees_why_it_won_or_lost(page, url, network):
    (row, contest), *_ = reversed(network.ledger.rows(CONTEST).items())
    standing = read_standings(contest)[0]
    figures = [f"{standing.points / WHOLE:.3f}", f"{standing.credit / WHOLE:.3f}"]
    page.goto(f"{url}/ledger/blocks/{int(row.partition('/')[0])}")
    page.get_by_role("link", name=contest.id[:10]).click()
    expect(page.get_by_role("columnheader", name="below the line")).to_be_visible()
    first = page.locator("#miners tbody tr").first
    for text in (standing.name, *figures, f"of {standing.ballots}", "winner"):
        expect(first).to_contain_text(text)
    first.get_by_role("link", name=standing.name).click()
    expect(page.locator("#credit tbody tr")).to_have_count(8)
