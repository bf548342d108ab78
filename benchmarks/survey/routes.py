"""Every HTTP route of an admin app, a miner and an aggregator, on the running network."""

import json
import re
import secrets
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import requests
from inputs import Size
from stopwatch import Stopwatch, pocl

from pocl_chaincode.calls import Transfer, call_id
from pocl_chaincode.encoding import encode, sha256
from pocl_chaincode.tables import INCOME, OUTCOME
from pocl_ledger.client import credentials, wire
from pocl_ledger.home import Home
from pocl_ledger.members import read_motions
from pocl_network.spec.layout import Layout

TESTS = Path(__file__).resolve().parents[2] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "dashboard")]

from busy_network import create_app, list_pages  # noqa: E402

REPEATS = 3


class Caller:
    def __init__(self, watch: Stopwatch, name: str, address: str) -> None:
        self.asked: set[tuple[str, str]] = set()
        self._watch, self._name, self._url = (
            watch,
            name,
            f"http://{address.removeprefix('http://')}",
        )
        self._session = requests.Session()
        self._session.trust_env = False

    def ask(self, method, target, label=None, key=None, **options) -> requests.Response:
        if key:
            body = options.get("data", b"") if method == "POST" else b""
            statement = credentials.request_statement("127.0.0.1", method, target, body)
            options["headers"] = {"Authorization": credentials.sign(key, statement)}
        if isinstance(options.get("data"), bytes):
            options.setdefault("headers", {})["Content-Type"] = "application/json"
        with self._watch.timing(f"{self._name} {method} {label or target}"):
            response = self._session.request(
                method, self._url + target, allow_redirects=False, **options
            )
        assert response.status_code < 400, f"{target}: {response.status_code} {response.text}"
        self.asked.add((method, urlsplit(target).path))
        return response

    def get(self, target, label=None, key=None) -> requests.Response:
        return [self.ask("GET", target, label, key) for _ in range(REPEATS)][-1]


def time_all(watch: Stopwatch, size: Size) -> list[str]:
    """Answer with the admin app's routes that were left out."""
    addresses = {
        node["name"]: node["address"] for node in json.loads(pocl("network status --json"))
    }
    admin, miner, aggregator = (
        Caller(watch, kind, addresses[name])
        for kind, name in (("admin", "org1-admin"), ("miner", "m1"), ("aggregator", "aggregator1"))
    )
    for caller in (admin, miner, aggregator):
        caller.get("/health")
        caller.get("/metrics")
    for _ in range(REPEATS):
        miner.ask("POST", "/predict", data=encode({"records": [[3] * 64] * size.records}))
    described = admin.get("/openapi.json").json()["paths"]
    home = Home.find()
    _time_api(admin, home, size)
    with home.connect() as ledger, tempfile.TemporaryDirectory() as folder:
        _time_dashboard(admin, home, ledger)
        rules = create_app(ledger, Path(folder)).url_map.iter_rules()
    wanted = {(method.upper(), path) for path, methods in described.items() for method in methods}
    wanted |= {(method, rule.rule) for rule in rules for method in rule.methods & {"GET", "POST"}}
    return [
        f"{method} {path}"
        for method, path in sorted(wanted)
        if not any(
            method == used and re.fullmatch(re.sub("[<{].*?[>}]", "[^/]+", path), asked)
            for used, asked in admin.asked
        )
    ]


def _time_api(admin: Caller, home: Home, size: Size) -> None:
    reader, wallet = home.identity("aggregator1"), home.identity("wallet1")
    for _ in range(REPEATS):
        calls = tuple(wallet.sign(Transfer("m1", 1)) for _ in range(size.records))
        admin.ask("POST", "/v1/calls", data=encode(wire.Calls(calls)))
        for label, query in {
            "keys": wire.Query(tuple(OUTCOME.key(call_id(call)) for call in calls)),
            "a prefix": wire.Query(prefixes=(INCOME.key(),)),
        }.items():
            admin.ask("POST", "/v1/state", f"/v1/state, {label}", reader, data=encode(query))
        data = secrets.token_bytes(size.artifact)
        target = f"/v1/artifacts/{sha256(data)}"
        admin.ask("PUT", target, "/v1/artifacts/HASH", reader, data=data)
        admin.ask("GET", target, "/v1/artifacts/HASH", reader)
    for route in ("checkpoint", "events", "turn", "batches", "fabric-blocks"):
        admin.get(f"/v1/{route}", key=reader)


def _time_dashboard(admin: Caller, home: Home, ledger) -> None:
    password = (Layout.in_home(home.folder).node("org1-admin") / "password").read_text()
    admin.get("/login")
    admin.ask("POST", "/login", data={"password": password})
    pages = list_pages(ledger) | {"wallet": "/members/wallet1"}
    for name, path in pages.items():
        admin.get(path, f"page {name}")
    admin.get(f"{pages['block']}?csv=transfers", "page block, as CSV")
    admin.get("/assets/plotly.js")
    admin.get("/changes?after=")
    admin.get(f"{pages['model']}/weights", "/models/HASH/weights")
    admin.ask("GET", f"{pages['model']}/keras", "/models/HASH/keras")

    token = re.search(r'name="token" value="(.*?)"', admin.ask("GET", "/tasks", "page tasks").text)[
        1
    ]

    def post(path, form, **options):
        admin.ask("POST", path, data={"token": token, **form}, **options)

    with Path("table.csv").open("rb") as table:
        form = {"name": "upload", "task.model": "mlp", "data.label": "outcome"}
        post("/new-task", form, files={"data.source.file": table})
    post("/cancel-task", {"name": "upload"})
    post("/governance/propose", {"kind": "setting", "name": "winners", "value": "1"})
    post("/governance/vote", {"motion": next(iter(read_motions(ledger))), "agree": "no"})
    post("/governance/withdraw", {"motion": next(reversed(read_motions(ledger)))})
    post("/resume-task", {"name": "upload"})
    post("/rounds", {})
    pocl("round start --wait")
    post("/logout", {})
