"""What slow and greedy strangers can take from a server, and what members keep meanwhile."""

import http.client
import re
import secrets
import selectors
import socket
import ssl
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Semaphore

import psutil
import pytest
import requests
from admin_apps import Services, eventually
from prometheus_client import CollectorRegistry

from pocl_chaincode.encoding import sha256
from pocl_chaincode.tables import HEAD
from pocl_ledger.client import credentials
from pocl_service import server
from pocl_service.app import create_app, read_body

MIB = 1 << 20
CONNECTIONS = 512
HELD = 64 * MIB
"""The limits for one address, as docs/http.md gives them."""


@contextmanager
def admin_app(folder, patience, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "IDLE_SECONDS", patience)
        with Services(folder, 1, **options) as net:
            net.found(miner=["m1"], aggregator=["a1"])
            yield net


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Nobody runs out of time here, so whoever is cut off has made room for another."""
    with admin_app(tmp_path_factory.mktemp("patient"), 300) as net:
        yield net


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    with admin_app(tmp_path_factory.mktemp("hasty"), 2, host="127.0.0.1") as net:
        yield net


@pytest.fixture
def send():
    """Open a connection, send the start of a request, and close it after the test."""

    def send(url, data, source="127.0.0.1", ca=None):
        sock = stack.enter_context(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        sock.settimeout(20)
        try:
            sock.bind((source, 0))
        except OSError:
            pytest.skip(f"this machine's loopback has no {source}")
        sock.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        if ca:
            context = ssl.create_default_context(cafile=ca)
            sock = stack.enter_context(context.wrap_socket(sock, server_hostname="127.0.0.1"))
        with suppress(ConnectionError):
            sock.sendall(data)
        return sock

    with ExitStack() as stack:
        yield send


@contextmanager
def tracing():
    """Yields a function that gives the most memory in use so far."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def head(method, target, size=0, *more, kind="application/json"):
    lines = [f"{method} {target} HTTP/1.1", "Host: 127.0.0.1", f"Content-Type: {kind}"]
    return "\r\n".join([*lines, f"Content-Length: {size}", *more, "", ""]).encode()


def signed_head(net, method, target, size=0):
    statement = credentials.request_statement("127.0.0.1", method, target, b"")
    return head(
        method, target, size, f"Authorization: {credentials.sign(net.key('a1'), statement)}"
    )


def answer(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response


def unanswered(socks):
    """Those that the server has neither answered nor closed."""
    with selectors.DefaultSelector() as selector:
        for sock in socks:
            selector.register(sock, selectors.EVENT_READ)
        ended = {key.fileobj for key, _ in selector.select(0)}
    return [sock for sock in socks if sock not in ended]


def is_cut_off_while_dripping(sock):
    with suppress(ConnectionError, ssl.SSLError):
        for _ in range(100):
            sock.sendall(b"x")
            time.sleep(0.1)
        return False
    return True


def test_slow_requests_make_way_for_others_from_their_address(net, send):
    url, member = net.urls["org1"], net.connect("a1")
    data = secrets.token_bytes(16 * MIB)
    target = f"/v1/artifacts/{sha256(data)}"
    upload = send(url, signed_head(net, "PUT", target, len(data)) + data[:-1])
    starts = [b"", b"GET /health HTTP/1.1\r\n", head("POST", "/v1/state", 9), head("PUT", "/no", 9)]
    slow = [send(url, starts[n % 4]) for n in range(CONNECTIONS + 40)]
    eventually(lambda: len(unanswered(slow)) <= CONNECTIONS, 10)
    assert net.health("org1")
    assert member.get(HEAD)
    assert unanswered(slow[-10:]) == slow[-10:]
    upload.sendall(data[-1:])
    assert answer(upload).status == 200


def test_idle_connections_count_too(net, send):
    idle = []
    for _ in range(CONNECTIONS + 10):
        idle.append(send(net.urls["org1"], head("GET", "/health")))
        assert answer(idle[-1]).read()
    eventually(lambda: len(unanswered(idle)) <= CONNECTIONS, 10)


def test_unfinished_bodies_take_bounded_memory(net, send):
    start = head("POST", "/v1/state", 8 * MIB) + bytes(8 * MIB - 1)
    with tracing() as peak:
        for _ in range(30):
            send(net.urls["org1"], start)
        assert peak() < 2 * HELD
    assert net.connect("m1").read([f"{n:0300}" for n in range(5_000)]) == {}


def test_the_process_gives_back_the_memory_of_those_it_cut_off(tmp_path, send, monkeypatch):
    # As many heaps as glibc makes on 16 cores.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "128")
    start = head("POST", "/v1/state", 8 * MIB) + bytes(8 * MIB - 1)
    with Services(tmp_path, 1, processes=True) as net:
        process = psutil.Process(net.children["org1"].pid)
        before = process.memory_info().rss
        for _ in range(60):
            send(net.urls["org1"], b"")
            send(net.urls["org1"], start)
        eventually(lambda: process.memory_info().rss - before < 2 * HELD, 10)


def test_all_addresses_share_a_limit_and_the_greediest_give_way(net, send):
    url = net.urls["org1"]
    modest = send(url, head("POST", "/v1/state", MIB) + bytes(MIB - 1), "127.0.0.2")
    start = head("POST", "/v1/state", 8 * MIB) + bytes(8 * MIB - 1)
    greedy = [send(url, start, f"127.0.0.{3 + n % 4}") for n in range(24)]
    eventually(lambda: len(unanswered(greedy)) * 8 * MIB <= 2 * HELD, 10)
    modest.sendall(b" ")
    assert answer(modest).status == 401


def test_unread_answers_are_bounded_but_a_members_download_goes_on(net, send):
    url, data = net.urls["org1"], secrets.token_bytes(8 * MIB)
    target = f"/v1/artifacts/{net.connect('a1').artifacts.put(data)}"
    download = answer(send(url, signed_head(net, "GET", target)))
    unread = [answer(send(url, head("GET", "/assets/plotly.js")))]
    while len(unread) * unread[0].length < 1.5 * HELD:
        unread.append(answer(send(url, head("GET", "/assets/plotly.js"))))
    with pytest.raises((ConnectionError, http.client.IncompleteRead)):
        unread[0].read()
    assert unread[-1].read()
    assert download.read() == data


def test_only_a_login_frees_a_dashboard_upload_from_the_limits(net, send):
    url, password = net.urls["org1"], (net.folder / "org1" / "password").read_text()
    login = net.http("org1", "POST", "/login", data={"password": password}, allow_redirects=False)
    page = net.http("org1", "GET", "/governance", cookies=login.cookies).text
    token = re.search(r'name="token" value="([^"]+)"', page)[1]
    parts = [("token", token.encode()), ("file", ("file", bytes(8 * MIB)))]
    form = requests.Request("POST", url, data=parts[:1], files=parts[1:]).prepare()
    kind, cookie = form.headers["Content-Type"], login.headers["Set-Cookie"].partition(";")[0]

    def begin(*more):
        start = head("POST", "/new-task", len(form.body), *more, kind=kind)
        return send(url, start + form.body[:-1])

    governor, strangers = begin(f"Cookie: {cookie}"), [begin() for _ in range(12)]
    eventually(lambda: len(unanswered(strangers)) * 8 * MIB <= HELD, 10)
    governor.sendall(form.body[-1:])
    assert answer(governor).status == 501, "the form is whole, but this app has no tools"


def test_a_dripping_caller_runs_out_of_time_and_a_steady_member_does_not(hasty, send):
    url, ca, data = hasty.urls["org1"], hasty.home.ca, secrets.token_bytes(40 << 10)
    upload = signed_head(hasty, "PUT", f"/v1/artifacts/{sha256(data)}", len(data))
    form = "application/x-www-form-urlencoded"
    starts = {
        "headers": b"GET /health HTTP/1.1\r\nName: ",
        "body": head("POST", "/v1/calls", 1000),
        "body that began fast": head("POST", "/v1/calls", 2 * MIB) + bytes(MIB),
        "refused body": head("POST", "/v1/nothing", 1000),
        "form": head("POST", "/login", 1000, kind=form),
        "member's upload": upload,
    }
    with ThreadPoolExecutor(len(starts)) as pool:
        dripping = {
            name: pool.submit(is_cut_off_while_dripping, send(url, start, ca=ca))
            for name, start in starts.items()
        }
        steady = send(url, upload, ca=ca)
        for at in range(0, len(data), 1024):
            steady.sendall(data[at : at + 1024])
            time.sleep(0.1)
        assert answer(steady).status == 200
        assert [name for name, cut in dripping.items() if not cut.result()] == []


def test_unfinished_tls_handshakes_make_way(tmp_path, send):
    with admin_app(tmp_path, 300, host="127.0.0.1") as net:
        slow = [send(net.urls["org1"], b"\x16\x03\x01") for _ in range(CONNECTIONS + 10)]
        eventually(lambda: len(unanswered(slow)) <= CONNECTIONS, 10)
        assert net.connect("m1").get(HEAD)


@pytest.mark.parametrize(("target", "field"), [("/v1/calls", "calls"), ("/v1/state", "keys")])
def test_a_body_of_tiny_values_is_refused_before_it_is_decoded(net, target, field):
    body = b'{"%s":[%s"AAA="]}' % (field.encode(), b'"AAA=",' * 500_000)
    statement = credentials.request_statement("127.0.0.1", "POST", target, body)
    headers = {"Authorization": credentials.sign(net.key("stranger"), statement)}
    headers["Content-Type"] = "application/json"
    with tracing() as peak:
        assert net.http("org1", "POST", target, data=body, headers=headers).status_code == 400
        assert peak() < 4 * len(body)


def test_a_body_that_decodes_into_more_than_the_limit_is_served_alone(send):
    listener, entered, leave = server.Listener("127.0.0.1:0", None), Semaphore(0), Event()
    app = create_app("lists", listener, CollectorRegistry())

    @app.post("/count")
    def count():
        values = read_body(list[int])
        entered.release()
        leave.wait(10)
        return str(len(values))

    def post(values):
        body = b"[" + b"0," * (values - 1) + b"0]"
        return send(url, head("POST", "/count", len(body)) + body)

    with listener.serving(app) as url:
        first = post(2_000_000)
        assert entered.acquire(timeout=20)
        second, small = post(20_000), post(10)
        assert answer(second).status == 503
        leave.set()
        assert (answer(first).read(), answer(small).read()) == (b"2000000", b"10")


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (head("POST", "/v1/nothing", -1), 400),
        (head("GET", "/health", 0, *(f"H{n}:" for n in range(2_000))), 413),
    ],
    ids=["negative length", "many headers"],
)
def test_headers_cannot_ask_for_memory_without_limit(net, send, start, status):
    assert answer(send(net.urls["org1"], start)).status == status


@pytest.mark.parametrize(
    ("address", "group"),
    [
        ("2001:db8:0:1:a:b:c:d", "2001:db8:0:1::"),
        ("fe80::1%eth0", "fe80::"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("192.0.2.7", "192.0.2.7"),
    ],
)
def test_an_ipv6_address_counts_as_its_network(address, group):
    assert server.group_address(address) == group
