"""A consortium that plays by hand on any ledger: real calls and contracts, made-up weights."""

from pocl_admin.clock import start_round
from pocl_chaincode.ballots import count_seats, slate, tally
from pocl_chaincode.calls import (
    AddRule,
    Batch,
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
from pocl_chaincode.contracts import process_batch
from pocl_chaincode.encoding import BILLION, MONEY, digest
from pocl_chaincode.records import Phase, Role, Rule, Settings, Task, Verdict
from pocl_ledger.accounts import read_balances
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundWatcher

TASK = Task("t", digest("blueprint"), digest("weights"), sizes=(4, 1), rounds=3)


class ClockedLedger(Ledger):
    """The contracts over a dict, with a clock that tests move and a note of what is touched."""

    def __init__(self):
        self.state, self.time, self.relay = {}, 0, "org1"
        self.reads, self.writes = set(), set()

    def commit(self, calls):
        def fetch(keys):
            self.reads.update(keys)
            return [self.state.get(key) for key in keys]

        outcomes, writes = process_batch(fetch, Batch(self.time, self.relay, tuple(calls)))
        self.writes.update(writes)
        self.state.update(writes)
        return outcomes

    def read(self, keys=(), prefixes=()):
        found = {key: self.state[key] for key in keys if key in self.state}
        if prefixes:
            found |= {k: v for k, v in self.state.items() if k.startswith(tuple(prefixes))}
        return found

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

    def ask(self, name, body):
        return self.ledger.send([self.key(name).sign(body)])[0]

    def do(self, name, body):
        return self.ledger.require(self.key(name).sign(body))[0]

    def submit(self, task=TASK):
        self.do("requester", SubmitTask(task))
        return self

    def decide(self, change):
        for governor in self.governors[: len(self.governors) // 2 + 1]:
            self.do(governor, Support(change))

    def rule(self, miner, kind, *targets, **options):
        return self.do(miner, AddRule(Rule(kind, targets, **options))).note

    def pay(self, sender, to, amount):
        return self.ask(sender, Transfer(to, amount))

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
            self.key(name).sign(self.answer(view, contest, name))
            for contest in view.contests
            for name in contest.waiting
            if name not in silent
        ]
        return self.ledger.send(calls)

    def reach(self, phase):
        while self.contest.phase != phase:
            assert all(outcome.accepted for outcome in self.step())
        return self.contest

    def finish(self):
        while self.view.head.open:
            assert any(outcome.accepted for outcome in self.step())
        return self.view

    def play(self, rounds=1):
        for _ in range(rounds):
            self.start()
            view = self.finish()
        return view
