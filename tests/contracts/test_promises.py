"""The promises, under any mix of honest work with lies, absences, removals and stolen hashes.

Artifacts are labels here. A member gets receipts only for those that it made or was served, and a
model's label follows from everything that went into its contest, as its bits would.
"""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl.auditing.findings import Findings
from pocl.auditing.isolation import IsolationCheck
from pocl_admin.clock import start_round
from pocl_chaincode import calls as c
from pocl_chaincode.batches import process_batch
from pocl_chaincode.encoding import BILLION, MONEY, digest
from pocl_chaincode.receipts import find_artifacts
from pocl_chaincode.records import Admit, Issue, Phase, Remove, Role, Rule
from pocl_chaincode.rules import read_miners
from pocl_chaincode.state import State
from pocl_chaincode.tables import CONTEST, LINK, MEMBER, MOTION, OUTCOME, PROGRESS, ROUND
from pocl_chaincode.tables import TASK as TASKS
from pocl_ledger.accounts import read_supply
from pocl_ledger.errors import CallRefused
from pocl_ledger.lineages import read_lineage

MINERS = st.sampled_from(["m1", "m2", "m3", "m4", "m5"])
ANY = st.integers(0, 1000)
RULES = st.tuples(
    st.just("add_rule"),
    MINERS,
    st.sampled_from(["inbound", "outbound", "bidirectional", "full"]),
    MINERS,
    st.sampled_from(["shallow", "deep"]),
    st.none() | st.integers(1, 4),
)
WORK = st.tuples(st.sampled_from(["work", "work", "work_to_end"]))
ACTIONS = st.one_of(
    WORK,
    WORK,
    RULES,
    st.tuples(st.sampled_from(["time_out", "resume", "lie_as_aggregator", "approve_issue"]), ANY),
    st.tuples(st.sampled_from(["decline", "sit_out", "inflate", "swap", "steal"]), MINERS, ANY),
    st.tuples(st.sampled_from(["leave", "revoke", "send_money"]), MINERS, ANY),
    st.tuples(st.sampled_from(["steal_as_requester", "resend"]), ANY),
)


class World(Consortium):
    def __init__(self, judging):
        self.held = {}
        """For each artifact, the members that have had its bytes."""
        self.claimed = {}
        super().__init__(miners=5, aggregators=3, governors=3)
        self.decide(Admit(self.key("rival").member(Role.REQUESTER)))
        self.submit(replace(TASK, rounds=4, judging=judging, test_set=digest("test set")))
        self.isolation, self.bans = IsolationCheck(Findings()), {}
        self.start_state, self.batches, commit = dict(self.ledger.state), [], self.ledger.commit

        def logged(calls):
            self.batches.append(c.Batch(self.ledger.time, self.ledger.relay, tuple(calls)))
            return commit(calls)

        self.ledger.commit = logged

    def sign(self, name, body):
        for artifact in find_artifacts(body):
            self.held.setdefault(artifact, set()).add(name)
        return super().sign(name, body)

    def name_another(self, name, body):
        """With the receipts that it can get, and those of whoever did store the artifact."""
        receipts = {}
        for artifact in find_artifacts(body):
            holders = self.held.setdefault(artifact, {name})
            if name in self.readers(artifact):
                holders.add(name)
            receipts |= self.receipts(name if name in holders else min(holders), artifact)
        (outcome,) = self.ledger.send([self.key(name).sign(body, None, receipts)])
        assert not outcome.accepted or all(name in self.held[a] for a in find_artifacts(body))

    def answer(self, view, contest, name):
        if contest.phase == Phase.REVEAL and (contest.id, name) in self.claimed:
            return c.Decline(view.round.block, contest.id)
        return super().answer(view, contest, name)

    def turn(self, name, number):
        contests = self.view.awaiting(name) if self.view else []
        return (self.view.round.block, contests[number % len(contests)]) if contests else (0, None)

    def work(self):
        if self.view and self.view.head.open:
            self.step()
            return
        block, outcome = start_round(self.ledger, self.key("g1"))
        if outcome.accepted:
            round, miners = self.ledger.need(ROUND, block), read_miners(State(self.ledger.fetch))
            self.bans[block] = self.isolation.find_bans(round, self.view.task, *miners)

    def work_to_end(self):
        self.work()
        for _ in range(100):
            if self.view.head.open and not any(outcome.accepted for outcome in self.step()):
                self.expire()
        assert not self.view.head.open

    def time_out(self, _):
        if self.view and self.view.head.open:
            self.expire()

    def resume(self, _):
        self.ask("requester", c.ResumeTask("t"))

    def add_rule(self, miner, kind, target, depth, until):
        targets = (target,) * (kind != "full")
        self.ask(miner, c.AddRule(Rule(kind, targets, until_round=until, depth=depth)))

    def revoke(self, miner, number):
        if own := [r for r in read_miners(State(self.ledger.fetch))[1] if r.miner == miner]:
            self.ask(miner, c.RevokeRule(own[number % len(own)].id))

    def leave(self, miner, _):
        if miner != "m1":
            with suppress(CallRefused):
                self.decide(Remove(miner))

    def send_money(self, miner, amount):
        self.pay("w1", miner, amount + 1)

    def approve_issue(self, number):
        self.ask(self.governors[number % 3], c.Support(Issue("w2", MONEY)))

    def resend(self, number):
        if self.batches:
            calls = self.batches[number % len(self.batches)].calls
            final = [call for call in calls if self.ledger.get(OUTCOME, c.call_id(call))]
            before = dict(self.ledger.state)
            self.ledger.commit(final)
            assert self.ledger.state == before

    def decline(self, miner, number, sits_out=False):
        block, contest = self.turn(miner, number)
        if contest:
            self.ask(miner, c.Decline(block, contest.id, "", sits_out))

    def sit_out(self, miner, number):
        self.decline(miner, number, sits_out=True)

    def inflate(self, miner, number):
        _, contest = self.turn(miner, number)
        if contest and contest.phase == Phase.PROPOSE:
            honest = self.answer(self.view, contest, miner)
            self.ask(miner, replace(honest, norms=(10**18,) * 2, contribution=10**18))

    def swap(self, miner, number):
        _, contest = self.turn(miner, number)
        if contest and contest.phase == Phase.REVEAL and (contest.id, miner) not in self.claimed:
            other = replace(self.answer(self.view, contest, miner), weights=digest("swapped"))
            assert not self.ask(miner, other).accepted

    def steal(self, miner, number):
        """Commit to another's artifact or to a model that is yet to come, and then name it."""
        block, contest = self.turn(miner, number)
        if contest is None:
            return
        hashes = [*sorted(self.held), *(digest("model", each.id) for each in self.view.contests)]
        loot = self.claimed.get((contest.id, miner), hashes[number % len(hashes)])
        records = digest("records", miner) if self.view.task.judging == "records" else None
        if contest.phase == Phase.PROPOSE:
            self.claimed[contest.id, miner] = loot
            seal = c.commitment(miner, contest.id, loot, records)
            self.ask(miner, c.Propose(block, contest.id, seal, (BILLION,) * 2))
        elif contest.phase == Phase.REVEAL:
            self.name_another(miner, c.Reveal(block, contest.id, loot, records))
        elif contest.phase == Phase.PREDICT:
            self.name_another(miner, c.Predict(block, contest.id, loot))

    def steal_as_requester(self, number):
        loot = sorted(self.held)[number % len(self.held)]
        task = replace(TASK, name=f"t{number}", blueprint=digest("own"), weights=loot)
        self.name_another("rival", c.SubmitTask(task))

    def lie_as_aggregator(self, number):
        block, contest = self.turn("a3", number)
        if contest:
            verdict = self.verdict(contest)
            lie = replace(verdict, contributions=(10**15,) * len(verdict.winners))
            self.ask("a3", c.Report(block, contest.id, replace(lie, model=digest("lie"))))

    def check_now(self):
        supply = read_supply(self.ledger)
        assert supply.balances + supply.reserved == supply.issued
        removed = {name for name, member in self.ledger.rows(MEMBER).items() if member.removed}
        for contest in self.view.open_contests if self.view else ():
            assert not removed & set(contest.waiting)
            if contest.phase == Phase.PROPOSE:
                assert set(contest.waiting) <= self.readers(contest.base.weights)

    def check_history(self):
        links = self.ledger.rows(LINK)
        for block, round in self.ledger.rows(ROUND).items():
            if round.settled is not None:
                self.isolation.check(round, self.bans[int(block)], links)
                assert not round.rewards.keys() & set(round.removed)
                assert max(round.rewards.values(), default=0) <= MONEY
        for contest in self.ledger.rows(CONTEST).values():
            if contest.result:
                assert contest.result.weights == digest("model", contest.id)
                expected = contest.roster.keys() - {*contest.sitting_out, *contest.removed}
                assert 2 * len(expected - contest.absent.keys()) >= len(expected)
                for name in contest.verdict.winners:
                    entry = contest.proposals[name]
                    assert entry.commitment == c.commitment(
                        name, contest.id, entry.weights, entry.records
                    )
                    assert name in self.held[entry.weights] and name not in contest.removed
        progress = self.ledger.need(PROGRESS, "t")
        if progress.status == "finished":
            for track in self.ledger.need(ROUND, progress.block).tracks:
                lineage = read_lineage(self.ledger, track.contest)
                assert not track.void and (lineage[-1].step == 4 or progress.round > 4)
        assert self.balances().get("w2", 0) <= MONEY
        assert sum(isinstance(m.change, Issue) for m in self.ledger.rows(MOTION).values()) <= 1
        own = {link.model.weights for link in links.values() if link.task != "t" and link.step}
        for artifact in self.held.keys() - own:
            assert "rival" not in self.readers(artifact) or "rival" in self.held[artifact]
        assert self.readers(self.ledger.need(TASKS, "t").test_set) == {
            "a1",
            "a2",
            "a3",
            "requester",
        }

    def check_replay(self):
        state = self.start_state
        for batch in self.batches:
            state.update(process_batch(lambda keys: [state.get(key) for key in keys], batch)[1])
        assert state == self.ledger.state


@settings(max_examples=40)
@given(st.sampled_from(["models", "records"]), st.lists(ACTIONS, min_size=25, max_size=70))
def test_the_promises_hold_whatever_members_do(judging, actions):
    world = World(judging)
    for action, *details in actions:
        getattr(world, action)(*details)
        world.check_now()
    world.check_history()
    world.check_replay()
