import re

import pytest
from busy_network import PASSWORD, Operator

from pocl_admin.dashboard.login import TRIES_PER_MINUTE
from pocl_chaincode.tables import HEAD
from pocl_service import app as http_app


def test_nothing_but_the_login_and_its_files_is_open(network, tmp_path):
    stranger, before = Operator(network.ledger, tmp_path), network.ledger.checkpoint()
    opened = set()
    for rule in stranger.app.url_map.iter_rules():
        path = re.sub("<.*?>", "style.css" if "assets" in rule.rule else "1", rule.rule)
        for method in rule.methods & {"GET", "POST"}:
            response = stranger.client.open(path, method=method)
            if not (response.location or "").startswith("/login"):
                opened.add(rule.endpoint)
    assert opened == {"dashboard.login", "dashboard.asset"}
    assert network.ledger.checkpoint() == before


def test_guessing_is_cut_off_for_that_address_alone(network, tmp_path, monkeypatch):
    monkeypatch.setattr(http_app.time, "monotonic", lambda: 0.0)
    client = Operator(network.ledger, tmp_path).client

    def attempt(password, address="127.0.0.1"):
        origin = {"REMOTE_ADDR": address}
        return client.post("/login", data={"password": password}, environ_base=origin).status_code

    assert {attempt(f"güess {number}") for number in range(TRIES_PER_MINUTE)} == {401}
    assert attempt(PASSWORD) == 429
    assert attempt(PASSWORD, "127.0.0.2") == 303


@pytest.mark.parametrize(
    ("data", "headers"),
    [
        ({"token": ""}, {}),
        ({"token": "wröng"}, {}),
        ({}, {"Sec-Fetch-Site": "same-site"}),
        ({}, {"Sec-Fetch-Site": "cross-site"}),
        ({}, {"Origin": "http://localhost:81"}),
        ({}, {"Origin": "null"}),
    ],
)
def test_a_request_from_another_site_does_nothing(network, operator, data, headers):
    assert operator.post("/rounds", data, headers=headers).status_code == 403
    assert not network.ledger.need(HEAD).open
    operator.post("/rounds", headers={"Origin": "http://localhost"})
    assert network.ledger.need(HEAD).open


def test_the_cookie_is_guarded_and_is_of_no_use_after_logging_out(operator):
    response = operator.client.post("/login", data={"password": PASSWORD})
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    copy, header = operator.app.test_client(use_cookies=False), {"Cookie": cookie.split(";")[0]}
    operator.token = re.search(r'name="token" value="(.*?)"', copy.get("/", headers=header).text)[1]
    operator.post("/logout")
    assert copy.get("/", headers=header).location == "/login"


@pytest.mark.parametrize(
    ("target", "reached"),
    [
        ("/miners?task=t", "/miners?task=t"),
        ("//x.invalid", "/"),
        ("/\\x.invalid", "/"),
        ("a:b", "/"),
    ],
)
def test_a_login_leads_only_to_the_dashboards_own_pages(operator, target, reached):
    form = {"password": PASSWORD}
    assert (
        operator.client.post("/login", query_string={"next": target}, data=form).location == reached
    )


def test_a_large_form_is_refused(operator):
    assert operator.client.post("/login", data={"password": "x" * 100_000}).status_code == 413
