"""A consortium that plays by hand on any ledger: real calls and contracts, made-up weights."""

from contextlib import suppress
from types import SimpleNamespace

from pocl_admin.access import Access
from pocl_admin.clock import start_round
from pocl_chaincode.ballots import count_seats, slate
from pocl_chaincode.batches import process_batch
from pocl_chaincode.calls import (
    AddRule,
    Batch,
    ClosePhase,
    Found,
    Predict,
    Propose,
    Report,
    Reveal,
    SubmitTask,
    Support,
    Transfer,
    Vote,
    commitment,
)
from pocl_chaincode.encoding import BILLION, MONEY, digest
from pocl_chaincode.functions import read_page
from pocl_chaincode.governance import find_repeat
from pocl_chaincode.receipts import find_artifacts
from pocl_chaincode.records import Phase, Role, Rule, Settings, Task, Verdict
from pocl_chaincode.state import State
from pocl_chaincode.tables import MEMBER
from pocl_chaincode.tally import tally
from pocl_ledger.accounts import read_balances
from pocl_ledger.client.credentials import Signer
from pocl_ledger.errors import Forbidden
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundWatcher, read_round

TASK = Task("t", digest("blueprint"), digest("weights"), sizes=(4, 1), rounds=3)


class ClockedLedger(Ledger):
    """The contracts over a dict, with a clock that tests move and a note of what is touched."""

    def __init__(self):
        self.state, self.time, self.relay = {}, 0, "org1"
        self.reads, self.writes = set(), set()
        self.moved = 0
        """Bytes of state read and written."""

    def commit(self, calls):
        def fetch(keys):
            self.reads.update(keys)
            return self._fetch(keys)

        outcomes, writes = process_batch(fetch, Batch(self.time, self.relay, tuple(calls)))
        self.writes.update(writes)
        self.state.update(writes)
        self.moved += sum(map(len, writes.values()))
        return outcomes

    def read_page(self, query):
        def scan(start, stop):
            return iter(sorted(row for row in self.state.items() if start <= row[0] < stop))

        return read_page(query, self._fetch, scan)

    def _fetch(self, keys):
        values = [self.state.get(key) for key in keys]
        self.moved += sum(map(len, filter(None, values)))
        return values

    checkpoint = events = walk = close = None


class Consortium:
    def __init__(
        self, ledger=None, miners=4, aggregators=1, governors=2, attributes=None, **settings
    ):
        """`governors` is a count, or their keys."""
        self.ledger = ledger or ClockedLedger()
        self.keys = {}
        self.miners = [f"m{n + 1}" for n in range(miners)]
        if isinstance(governors, int):
            governors = [self.key(f"g{n + 1}") for n in range(governors)]
        self.keys.update({key.name: key for key in governors})
        self.governors = [key.name for key in governors]
        self.watcher = RoundWatcher(self.ledger)
        members = [
            *(key.member(Role.GOVERNOR, f"org{n + 1}") for n, key in enumerate(governors)),
            *(self.key(m).member(Role.MINER, None, (attributes or {}).get(m)) for m in self.miners),
            *(self.key(f"a{n + 1}").member(Role.AGGREGATOR) for n in range(aggregators)),
            self.key("requester").member(Role.REQUESTER),
            *(self.key(name).member(Role.WALLET) for name in ("w1", "w2")),
        ]
        settings = Settings(**{"winners": 2, **settings})
        self.do(self.governors[0], Found(tuple(members), settings, {"w1": 100 * MONEY}))

    def key(self, name):
        if name not in self.keys:
            self.keys[name] = Identity("test", name, bytes.fromhex(digest(name)))
        return self.keys[name]

    def receipts(self, name, *artifacts):
        """What the admin apps would sign, had the member stored these."""
        seats = list(enumerate(map(self.key, self.governors), 1))
        return {a: {f"org{n}": key.sign_receipt(name, a) for n, key in seats} for a in artifacts}

    def sign(self, name, body):
        return self.key(name).sign(body, None, self.receipts(name, *find_artifacts(body)))

    def ask(self, name, body):
        return self.ledger.send([self.sign(name, body)])[0]

    def do(self, name, body):
        return self.ledger.require(self.sign(name, body))[0]

    def submit(self, task=TASK):
        self.do("requester", SubmitTask(task))
        return self

    def decide(self, change):
        support = Support(change, True, find_repeat(State(self.ledger.fetch), change))
        for governor in self.governors[: len(self.governors) // 2 + 1]:
            self.do(governor, support)

    def rule(self, miner, kind, *targets, **options):
        return self.do(miner, AddRule(Rule(kind, targets, **options))).made

    def pay(self, sender, to, amount):
        return self.ask(sender, Transfer(to, amount))

    def readers(self, artifact):
        """Those to whom an admin app would serve it."""
        access = Access(self.ledger, SimpleNamespace(now=lambda: self))
        allowed = set()
        for member in self.ledger.rows(MEMBER).values():
            with suppress(Forbidden):
                access.check_download(access.insider(Signer(member.name, member.key)), artifact)
                allowed.add(member.name)
        return allowed

    def balances(self):
        return read_balances(self.ledger)

    def start(self):
        _, outcome = start_round(self.ledger, self.key(self.governors[0]))
        assert outcome.accepted, outcome.note
        return self.view

    @property
    def view(self):
        return self.watcher.look()

    @property
    def contest(self):
        (contest,) = self.view.contests
        return contest

    def answer(self, view, contest, name):
        """What an honest member says. Judges prefer lower names, and every norm is 1."""
        block = view.round.block
        weights = digest("weights", name, contest.id)
        records = digest("records", name) if view.task.judging == "records" else None
        match contest.phase:
            case Phase.PROPOSE:
                seal = commitment(name, contest.id, weights, records)
                return Propose(block, contest.id, seal, (BILLION,) * len(view.task.sizes))
            case Phase.REVEAL:
                return Reveal(block, contest.id, weights, records)
            case Phase.PREDICT:
                return Predict(block, contest.id, digest("predictions", name))
            case Phase.VOTE:
                return Vote(block, contest.id, tuple(sorted(slate(contest, name))))
        return Report(block, contest.id, self.verdict(contest))

    def verdict(self, contest):
        winners = tuple(tally(contest)[: count_seats(contest)])
        return Verdict(digest("model", contest.id), winners, (BILLION // 100,) * len(winners))

    def step(self, silent=()):
        """Let everyone who is awaited answer once."""
        view = self.view
        calls = [
            self.sign(name, self.answer(view, contest, name))
            for contest in view.contests
            for name in contest.waiting
            if name not in silent
        ]
        return self.ledger.send(calls)

    def expire(self):
        """Let the deadline of every open phase pass."""
        view = self.view
        self.ledger.time = max(contest.deadline for contest in view.open_contests)
        for contest in view.open_contests:
            self.ask("w2", ClosePhase(view.round.block, contest.id, contest.phase))

    def reach(self, phase):
        while self.contest.phase != phase:
            assert all(outcome.accepted for outcome in self.step())
        return self.contest

    def finish(self):
        while self.view.head.open:
            assert any(outcome.accepted for outcome in self.step())
        return read_round(self.ledger, self.view.round.block)

    def play(self, rounds=1):
        for _ in range(rounds):
            self.start()
            view = self.finish()
        return view
