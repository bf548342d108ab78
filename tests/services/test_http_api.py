"""The admin app's API, as a member, an outsider and a careless caller meet it."""

import base64
import http.client
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from admin_apps import Services, certify, eventually
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from pocl_admin import api
from pocl_admin.batcher import Batcher
from pocl_admin.service import serving
from pocl_chaincode.calls import (
    MAX_BATCH_CALLS,
    AddRule,
    Apply,
    Found,
    OpenWallet,
    Recover,
    Transfer,
    call_id,
)
from pocl_chaincode.encoding import MONEY, encode, sha256
from pocl_chaincode.records import Remove, Role, Rule, Settings
from pocl_chaincode.tables import HEAD, INCOME, MEMBER, OUTCOME
from pocl_ledger.accounts import read_balances
from pocl_ledger.client import credentials, wire
from pocl_ledger.client.ledger import HttpLedger
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.errors import Forbidden, Misconfigured, NotFound, SlowDown, Unavailable
from pocl_ledger.fabric.evidence import verify
from pocl_ledger.identity import Identity
from pocl_network.throwaway import fabric_network
from pocl_service.configs import Limits


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("api")) as net:
        net.found(miner=["m1", "m2"], auditor=["auditor"], wallet=["w1", "w2"])
        yield net


def signed(net, name, method, target, body=b"", host="127.0.0.1"):
    statement = credentials.request_statement(host, method, target, body)
    return {"Authorization": credentials.sign(net.key(name), statement)}


def post_calls(net, *calls):
    body = {"calls": [base64.b64encode(call).decode() for call in calls]}
    return net.http("org1", "POST", "/v1/calls", json=body)


def test_each_call_of_a_request_has_its_own_outcome(net):
    w1 = net.key("w1")
    good = w1.sign(Transfer("w2", 1))
    padded = w1.sign_bytes(good[64:] + b" " * 2000)
    elsewhere = Identity("other", "w1").sign(OpenWallet())
    calls = [
        b"junk",
        bytes(64) + good[64:],
        padded,
        elsewhere,
        w1.sign(Transfer("w2", 10**15)),
        good,
    ]
    statuses = [outcome.status for outcome in net.ledger.commit(calls)]
    assert statuses == ["invalid"] * 4 + ["refused", "accepted"]
    relayed = {call for entry in net.ledger.walk() for call in entry.batch.calls}
    assert relayed & set(calls) == set(calls[4:])


def test_a_forged_transfer_among_many_good_ones_is_still_invalid(net):
    calls = [net.key("w1").sign(Transfer("w2", 1)) for _ in range(500)]
    calls[7] = bytes(64) + calls[7][64:]
    outcomes = net.ledger.send(calls)
    assert [(n, each.status) for n, each in enumerate(outcomes) if not each.accepted] == [
        (7, "invalid")
    ]


def test_an_unsigned_call_gets_a_400_with_the_reason(net):
    response = post_calls(net, bytes(64) + net.key("w1").sign(Transfer("w2", 1))[64:])
    assert response.status_code == 400
    assert "bad signature" in response.json()["error"]


def test_transfers_and_round_calls_never_share_a_transaction(net):
    start = net.ledger.checkpoint()
    net.ledger.commit(
        [net.key("w1").sign(Transfer("fresh", 1)), net.key("fresh").sign(OpenWallet())]
    )
    seen = [[(o.kind, o.status) for o in entry.outcomes] for entry in net.ledger.walk(start)]
    assert seen == [[("open-wallet", "accepted")], [("transfer", "accepted")]]


def test_a_round_call_waits_for_neither_transfers_nor_outsiders(net, monkeypatch):
    slow = [net.key("w1").sign(Transfer("w2", 1)), net.key("slow").sign(OpenWallet())]
    held, gate, commit = threading.Semaphore(0), threading.Event(), EmbeddedLedger.commit

    def hold(self, calls):
        if set(calls) & set(slow):
            held.release()
            gate.wait(60)
        return commit(self, calls)

    monkeypatch.setattr(EmbeddedLedger, "commit", hold)
    with ThreadPoolExecutor() as pool:
        load = [pool.submit(net.ledger.require, call) for call in slow]
        assert all(held.acquire(timeout=30) for _ in slow)
        net.ledger.require(net.key("m1").sign(AddRule(Rule("full"))))
        assert not any(job.done() for job in load)
        gate.set()
        assert all(job.result() for job in load)


def test_state_events_and_pages_are_the_ledgers_own(net, monkeypatch):
    monkeypatch.setattr(api, "PAGE_BYTES", 1)
    net.ledger.require(net.key("w1").sign(Transfer("w2", 1)))
    auditor = net.connect("auditor", "org2")
    with EmbeddedLedger(net.folder / "ledger.sqlite", read_only=True) as direct:
        assert auditor.read(prefixes=[""]) == direct.read(prefixes=[""])
        assert list(auditor.walk()) == list(direct.walk())
        assert auditor.events("", 0) == direct.events("", 0)
        assert auditor.checkpoint() == direct.checkpoint()
    with pytest.raises(NotFound, match="no Fabric blocks"):
        next(auditor.blocks())


@pytest.mark.parametrize("name", ["w1", "stranger"])
def test_an_outsider_reads_only_its_own_wallet(net, name):
    outsider = net.connect(name)
    assert bool(read_balances(outsider, name)[name]) == (name == "w1")
    for read in (
        lambda: outsider.get(INCOME, "w2"),
        lambda: outsider.get(HEAD),
        lambda: outsider.read(prefixes=[OUTCOME.key()]),
        lambda: outsider.events("", 0),
        lambda: outsider.await_turn("", 0),
        lambda: next(outsider.walk()),
        lambda: next(outsider.blocks()),
        outsider.checkpoint,
    ):
        with pytest.raises(Forbidden, match="admitted"):
            read()


def test_a_members_name_is_of_no_use_without_its_key(net):
    with net.home.connect(Identity("test", "auditor")) as ledger, pytest.raises(Forbidden):
        ledger.get(MEMBER, "auditor")


def test_a_removed_member_can_no_longer_read(net):
    ledger = net.connect("m2")
    assert ledger.get(HEAD)
    net.decide(Remove("m2"))
    target = "/v1/checkpoint"
    ask = lambda: net.http("org1", "GET", target, headers=signed(net, "m2", "GET", target))  # noqa: E731
    eventually(lambda: ask().status_code == 403)
    assert ledger.get(MEMBER, "m2").removed


def test_a_home_reads_with_whichever_key_may(net):
    with HttpLedger(net.home.urls, [net.key("w1"), net.key("stranger"), net.key("m1")]) as ledger:
        assert ledger.get(HEAD).block == 0


def test_a_signature_serves_one_request_to_one_host_for_a_minute(net, monkeypatch):
    def status(headers, target="/v1/checkpoint"):
        return net.http("org1", "GET", target, headers=headers).status_code

    good = signed(net, "m1", "GET", "/v1/checkpoint")
    with monkeypatch.context() as patch:
        patch.setattr(credentials, "time", type("Past", (), {"time": lambda: time.time() - 70}))
        stale = signed(net, "m1", "GET", "/v1/checkpoint")
    other_host = signed(net, "m1", "GET", "/v1/checkpoint", host="localhost")
    assert status(good) == 200
    assert [status({}), status(stale), status(other_host), status(good, "/v1/batches")] == [401] * 4
    headers = signed(net, "m1", "POST", "/v1/state", b"{}")
    swapped = net.http("org1", "POST", "/v1/state", headers=headers, json={"prefixes": [""]})
    assert swapped.status_code == 401


def test_an_admin_app_that_turns_a_member_away_is_passed_over(net, tmp_path):
    with Services(tmp_path, 1, network="other") as hostile:
        urls = [hostile.urls["org1"], net.urls["org2"]]
        with HttpLedger(urls, [net.key("m1")]) as ledger:
            assert ledger.get(MEMBER, "m1").role == Role.MINER


def test_the_dashboard_asks_for_the_password_file(net):
    assert net.http("org1", "GET", "/ledger", allow_redirects=False).status_code == 302
    password = (net.folder / "org1" / "password").read_text()
    login = net.http("org1", "POST", "/login", data={"password": password}, allow_redirects=False)
    assert (
        net.http("org1", "GET", "/ledger", cookies=login.cookies, allow_redirects=False).status_code
        == 200
    )


@pytest.mark.fabric
def test_on_fabric_an_auditor_gets_the_peers_own_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "PAGE_BYTES", 1)
    with fabric_network(tmp_path / "fabric") as fabric, Services(tmp_path, fabric=fabric) as net:
        net.found(auditor=["auditor"], wallet=["w1", "w2"])
        auditor = net.connect("auditor", "org2")
        auditor.require(*(net.key("w1").sign(Transfer("w2", 1)) for _ in range(3)))
        assert auditor.health().ledger == "fabric"
        entries = [entry for entry, _ in verify(auditor.blocks())]
        assert [len(entry.outcomes) for entry in entries] == [1, 3]
        assert entries == list(auditor.walk())

        fabric.processes.stop(["org2-peer"], kill=True)
        assert read_balances(auditor, "w1") == {"w1": 1000 * MONEY - 3}
        eventually(lambda: net.health("org2") is None)


def test_transfers_do_not_wake_a_miner(net):
    miner = net.connect("m1")
    mark = miner.await_turn("", 0)
    net.ledger.require(net.key("w1").sign(Transfer("w2", 1)))
    assert miner.await_turn(mark, 0.2) == mark


def test_a_foreign_host_name_is_refused(net):
    for path in ("/health", "/metrics", "/v1/checkpoint"):
        assert net.http("org1", "GET", path, headers={"Host": "pages.test"}).status_code == 421


def test_a_proxy_in_the_environment_is_not_used_for_loopback(net, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert net.connect("m1").get(HEAD)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(
    ("method", "target", "size", "status"),
    [
        ("POST", "/v1/calls", wire.MAX_REQUEST_BYTES + 1, 413),
        ("PUT", f"/v1/artifacts/{'0' * 64}", 5 << 30, 413),
        ("PUT", "/v1/nothing", 5 << 30, 404),
    ],
)
def test_an_oversized_body_is_refused_before_it_is_sent(net, method, target, size, status):
    connection = http.client.HTTPConnection(net.urls["org1"].removeprefix("http://"), timeout=10)
    headers = signed(net, "m1", method, target) | {"Content-Length": str(size)}
    connection.request(method, target, headers=headers)
    assert connection.getresponse().status == status
    connection.close()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b'{"calls": ["\xff"]}', 400),
        (b'{"calls": ' + b"[" * 100_000, 400),
        (encode({"calls": [""] * (MAX_BATCH_CALLS + 1)}), 400),
        (iter([b"{}"]), 411),
    ],
    ids=["cut short", "not text", "nested", "too many", "chunked"],
)
def test_a_malformed_body_gets_a_reason(net, body, status):
    headers = {"Content-Type": "application/json"}
    response = net.http("org1", "POST", "/v1/calls", data=body, headers=headers)
    assert (response.status_code, bool(response.json()["error"])) == (status, True)


def test_rates_are_limited_for_each_member_and_for_outsiders(tmp_path):
    limits = Limits(requests_per_second=5, newcomers_per_minute=2)
    with Services(tmp_path, 1, limits=limits) as net:
        net.found(miner=["m1", "m2"], wallet=["w1", "w2"])
        assert post_calls(net, *(net.key(n).sign(Apply(Role.MINER)) for n in "ab")).ok
        late = post_calls(net, net.key("c").sign(OpenWallet()))
        assert late.status_code == 429
        assert int(late.headers["Retry-After"]) > 1
        assert net.ledger.require(net.key("w1").sign(Transfer("w2", 1)))

        def ask(name):
            headers = signed(net, name, "GET", "/v1/checkpoint")
            return net.http("org1", "GET", "/v1/checkpoint", headers=headers).status_code

        assert ask("m2") == 200
        eventually(lambda: 429 in [ask("m1") for _ in range(20)])
        assert ask("m2") == 200
        assert net.connect("m1").get(HEAD), "a client waits for as long as it is told"


def test_a_founding_call_that_is_sent_again_frees_no_outsider_from_the_limits(tmp_path):
    with Services(tmp_path, 1, limits=Limits(newcomers_per_minute=1)) as net:
        net.found(miner=[f"m{number}" for number in range(30)])
        (founding,) = next(net.ledger.walk()).batch.calls
        assert post_calls(net, founding, net.key("a").sign(OpenWallet())).ok
        assert post_calls(net, founding, net.key("b").sign(OpenWallet())).status_code == 429
        assert net.ledger.require(founding)


@pytest.mark.parametrize("body", [Found(()), Recover("org1", "0" * 64)])
def test_many_calls_by_a_stranger_cost_few_reads_of_the_ledger(tmp_path, monkeypatch, body):
    reads, read_page = [], EmbeddedLedger.read_page
    with Services(tmp_path, 1) as net:
        net.found()
        monkeypatch.setattr(
            EmbeddedLedger, "read_page", lambda *given: reads.append(1) or read_page(*given)
        )
        assert post_calls(net, *(net.key("stranger").sign(body) for _ in range(100))).ok
    assert len(reads) < 20


def test_a_full_queue_asks_for_a_pause(net, monkeypatch):
    def refuse(*_):
        raise SlowDown("too many calls wait")

    monkeypatch.setattr(Batcher, "submit", refuse)
    answer = post_calls(net, net.key("w1").sign(Transfer("w2", 1)))
    assert (answer.status_code, answer.headers["Retry-After"]) == (429, "1")


def test_a_full_pool_pushes_back_and_keeps_what_it_took(tmp_path):
    with Services(tmp_path, 1) as net:
        net.found(Settings(max_pool=2), wallet=["w1", "w2"])
        calls = [net.key("w1").sign(Transfer("w2", MONEY)) for _ in range(3)]
        some, none = post_calls(net, *calls), post_calls(net, calls[2])
        assert [each[1] for each in some.json()["outcomes"]] == ["accepted", "accepted", "busy"]
        assert (none.status_code, none.headers["Retry-After"]) == (429, "1")
        assert [each.status for each in net.ledger.send(calls[1:])] == ["accepted", "busy"]
        assert read_balances(net.ledger, "w1") == {"w1": 998 * MONEY}
        assert net.ledger.get(OUTCOME, call_id(calls[2])) is None


def test_a_stranger_cannot_found_the_network(tmp_path):
    with Services(tmp_path, 1) as net:
        stranger = net.key("stranger")
        members = (
            stranger.member(Role.GOVERNOR, "org2"),
            net.key("org1").member(Role.GOVERNOR, "org1"),
        )
        (outcome,) = net.connect("stranger").send([stranger.sign(Found(members))])
        assert outcome.status == "invalid"
        net.found()


def test_plain_http_is_refused_off_loopback(tmp_path):
    with pytest.raises(Misconfigured, match="must speak TLS"):
        HttpLedger(["http://admin.test:8440"])
    config = Services(tmp_path, 1, listen="admin.test:8440").admin_config("org1")
    with pytest.raises(Misconfigured, match="must speak TLS"), serving(config):
        pass


def test_tls_checks_the_certificate_and_a_silent_client_holds_nobody_up(tmp_path):
    with Services(tmp_path, 1, host="127.0.0.1") as net:
        with socket.create_connection(("127.0.0.1", int(net.urls["org1"].rpartition(":")[2]))):
            net.found()
        other = certify(tmp_path / "other", "127.0.0.1").certificate
        with pytest.raises(Unavailable, match="certificate is not trusted"):
            HttpLedger(net.home.urls, ca=other, patience=0).health()


def test_the_description_lists_every_route(net):
    from flask import Flask

    app = Flask("routes", static_folder=None)
    app.register_blueprint(api.Api.blueprint(object.__new__(api.Api)))
    served = {
        (rule.rule.replace("<digest>", "{digest}"), method.lower())
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }
    paths = net.http("org1", "GET", "/openapi.json").json()["paths"]
    assert {(path, m) for path in paths for m in paths[path]} == served | {("/metrics", "get")}


@pytest.fixture(scope="module")
def cases(net):
    schema = schemathesis.openapi.from_dict(net.http("org1", "GET", "/openapi.json").json())
    return st.one_of([schema.as_strategy(generation_mode=mode) for mode in GenerationMode])


@settings(max_examples=150)
@given(st.data())
def test_answers_conform_to_the_description(net, cases, data):
    case = data.draw(cases)

    def sign(request):
        body = b"" if request.method == "PUT" else request.body or b""
        body = body.encode() if isinstance(body, str) else body
        request.headers.update(signed(net, "org1", request.method, request.path_url, body))
        return request

    if isinstance(case.query, dict) and case.query.get("timeout"):
        case.query["timeout"] = 0.01
    if case.method == "PUT" and isinstance(getattr(case.body, "data", case.body), bytes):
        case.path_parameters["digest"] = sha256(getattr(case.body, "data", case.body))
    response = case.call(base_url=net.urls["org1"], auth=sign, proxies={"http": ""})
    checks.load_all_checks()
    names = ["not_a_server_error", "status_code_conformance", "content_type_conformance"]
    names.append("response_schema_conformance")
    case.validate_response(response, checks=checks.CHECKS.get_by_names(names))
    assert response.status_code != 401 or case.operation.path.endswith("{digest}")
