"""A network with something to show on every page: real calls and contracts, made-up figures."""

import csv
import io
import itertools
import math
import random
import re
import time

import flask
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl.experiments.participants import MemberStore
from pocl_admin.context import AdminContext
from pocl_admin.dashboard import create_blueprint
from pocl_admin.governor import GovernorKey
from pocl_chaincode.ballots import count_seats, slate
from pocl_chaincode.calls import Propose, Transfer, Vote
from pocl_chaincode.encoding import billionths, digest, whole_billionths
from pocl_chaincode.records import Verdict
from pocl_chaincode.tables import HEAD, ROUND
from pocl_chaincode.tally import tally
from pocl_ledger.artifacts import ArtifactFolder
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.identity import Identity

PASSWORD = "open sesame"


class HurriedLedger(EmbeddedLedger):
    """While `clock` is set, each transaction takes a made-up few seconds."""

    clock = None

    def now(self):
        if self.clock is None:
            return super().now()
        self.clock += 300 + int(digest(self.clock)[:3], 16)
        return self.clock


class BusyNetwork(Consortium):
    """The last miner tops every ballot in every fifth step, and is then disqualified."""

    reason = "its weights do not give the predictions it sent to m1"

    def __init__(self, ledger, miners, **options):
        self.random = random.Random(0)
        super().__init__(ledger, miners, **{"winners": 2 if miners < 10 else 5, **options})

    def answer(self, view, contest, name):
        call = super().answer(view, contest, name)
        if isinstance(call, Propose):
            loss = self._loss(view.task, contest) * self.random.uniform(
                0.85, 1.1 + int(name[1:]) % 4 / 9
            )
            return replace(call, validation_loss=billionths(loss))
        if isinstance(call, Vote):
            cheat = self.miners[-1] if contest.step % 5 == 0 else None
            merit = {m: self.random.gauss(int(m[1:]) % 4, 3) for m in slate(contest, name)}
            return replace(call, ranking=tuple(sorted(merit, key=lambda m: (m != cheat, merit[m]))))
        return call

    def verdict(self, contest):
        ranking, seats = tally(contest), count_seats(contest)
        cheats = [m for m in ranking[:seats] if m == self.miners[-1] and contest.step % 5 == 0]
        winners = tuple(name for name in ranking if name not in cheats)[:seats]
        loss = self._loss(self._task, contest) * self.random.uniform(0.98, 1.02)
        return Verdict(
            digest("model", contest.id),
            winners,
            tuple(whole_billionths(loss * self.random.uniform(0.01, 0.02)) for _ in winners),
            dict.fromkeys(cheats, self.reason),
            metrics={"loss": billionths(loss), "accuracy": billionths(math.exp(-loss * 0.6))},
        )

    def start(self):
        view = super().start()
        self._task = view.task
        return view

    def send_transfers(self, count):
        calls = [self.key("w1").sign(Transfer("w2", 1 + number % 50)) for number in range(count)]
        return self.ledger.require(*calls)

    def _loss(self, task, contest):
        return (
            0.08 + int(contest.track[:2], 16) / 4000 + 1.6 / (1 + 12 * contest.step / task.rounds)
        )


def build(path, miners, tracks, rounds, transfers=20):
    """Play `rounds` rounds of a task that has two more. From the middle on, it has `tracks`."""
    ledger = HurriedLedger(path)
    ledger.clock = time.time_ns() // 1_000_000 - rounds * 13_000
    network = BusyNetwork(ledger, miners)
    training = {"epochs": 1, "batch_size": 32}
    network.submit(replace(TASK, name="digits", rounds=rounds + 2, training=training))
    names = network.miners
    for number in range(1, tracks):
        begins = 2 + (number - 1) * (rounds // 2) // tracks
        network.rule(names[number - 1], "inbound", names[-number], from_round=begins)
    if tracks > 1 and rounds >= 8:
        brief = {"from_round": 3, "until_round": rounds // 2, "depth": "deep"}
        network.rule(names[tracks - 1], "inbound", names[0], **brief)
    for _ in range(rounds):
        network.send_transfers(transfers)
        network.play()
    ledger.clock = None
    return network


def create_app(ledger, folder, tools=None):
    """The dashboard alone, as the first governor's. Its password is `PASSWORD`."""
    keys = [Identity("test", name, bytes.fromhex(digest(name))) for name in ("g1", "g2")]
    store = MemberStore(ArtifactFolder(folder), "g1", keys)
    governor = GovernorKey(keys[0], folder, "org1", ledger)
    governor.follow()
    admin = AdminContext("org1", governor, ledger, store, PASSWORD, False)
    app = flask.Flask(__name__, static_folder=None)
    app.register_blueprint(create_blueprint(admin, tools))
    return app


def list_pages(ledger):
    """The address of one page of each kind."""
    head = ledger.need(HEAD)
    block = head.block - head.open
    round = ledger.need(ROUND, block)
    track = round.tracks[-1]
    after, transfer = next(
        (before.checkpoint, event.outcomes[-1].id)
        for before, event in itertools.pairwise(ledger.events("", 0))
        if event.outcomes[-1].kind == "transfer"
    )
    return {
        "round": "/",
        "tasks": "/tasks",
        "task": f"/tasks/{round.task}",
        "new-task": "/new-task",
        "model": f"/models/{track.model}",
        "miners": "/miners",
        "miner": f"/members/{round.miners[0]}",
        "wallet": "/members/w1",
        "tracks": "/tracks",
        "blocks": "/ledger",
        "block": f"/ledger/blocks/{block}",
        "contest": f"/ledger/blocks/{block}/contests/{track.contest}",
        "calls": "/ledger/calls",
        "block-calls": f"/ledger/blocks/{block}/calls",
        "transaction": f"/ledger/transaction?after={after}",
        "call": f"/ledger/calls/{transfer}",
        "wallets": "/ledger/wallets",
        "pool": "/ledger/pool",
        "search": f"/search?q={transfer[:8]}",
        "governance": "/governance",
    }


class Operator:
    """Uses the dashboard as a browser without scripts would."""

    def __init__(self, ledger, folder, tools=None):
        self.artifacts = ArtifactFolder(folder)
        self.app = create_app(ledger, folder, tools)
        self.client = self.app.test_client()
        self.get = self.client.get

    def log_in(self):
        assert self.client.post("/login", data={"password": PASSWORD}).status_code == 303
        self.token = re.search(r'name="token" value="(.*?)"', self.get("/tasks").text)[1]
        return self

    def post(self, path, data=(), **options):
        data = {"token": self.token, **dict(data)}
        return self.client.post(path, data=data, follow_redirects=True, **options)

    def table(self, path, name):
        response = self.get(f"{path}{'&' if '?' in path else '?'}csv={name}")
        assert response.mimetype == "text/csv", response.text
        return list(csv.DictReader(io.StringIO(response.text)))
