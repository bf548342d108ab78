import shutil

import pytest
from busy_network import Operator, build


@pytest.fixture
def network(tmp_path):
    """Four miners, after eight rounds. m1 bars m4 from round 2; m2 bars m1, deeply, in 3 and 4."""
    network = build(tmp_path / "ledger.sqlite", miners=4, tracks=2, rounds=8, transfers=60)
    with network.ledger:
        yield network


@pytest.fixture
def operator(network, tmp_path):
    return Operator(network.ledger, tmp_path / "artifacts").log_in()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the page's policy is broken, or a dialog opens."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert not faults
