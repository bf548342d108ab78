"""Checking the history of format 1, which today's contracts cannot replay.

The signed calls are held against the state that they left: its members, tasks, answers, models and
money. `books` has the money.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from pocl.auditing.books import Books
from pocl.auditing.findings import Fault, expect
from pocl_chaincode import calls as c
from pocl_chaincode.ballots import draw_lot
from pocl_chaincode.lineage import first_link
from pocl_chaincode.phases import find_majority, substance
from pocl_chaincode.records import Admit, Contest, Outcome, Proposal, Round, Task
from pocl_chaincode.rewards import calculate_bounds
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import CONTEST, HEAD, LINK, MEMBER, OUTCOME, ROUND, TASK, contest_row
from pocl_ledger.ledger import Entry


class EarlierHistory:
    def __init__(self) -> None:
        self.batches = 0
        self._outcomes: dict[str, Outcome] = {}
        self._keys: dict[str, str] = {}
        self._tasks: dict[str, Task] = {}
        self._answers: defaultdict[str, list[c.Call]] = defaultdict(list)
        self._books = Books()

    def add(self, entry: Entry) -> None:
        """Check a batch's signatures, and note what its calls did."""
        self.batches += 1
        if len(entry.batch.calls) != len(entry.outcomes):
            raise Fault(f"batch {entry.checkpoint} does not have one outcome for each call")
        pairs = zip(entry.batch.calls, entry.outcomes, strict=True)
        for number, (signed, outcome) in enumerate(pairs, 1):
            if outcome.status in ("accepted", "refused"):
                self._add_call(f"call {number} of batch {entry.checkpoint}", signed, outcome)

    def check(self, values: Mapping[str, bytes]) -> Iterator[tuple[Round, Task, Contest]]:
        """Hold the calls against the state. Yields each contest whose model is to be recomputed."""
        try:
            yield from self._check(State(lambda keys: [values.get(key) for key in keys]), values)
        except (Refused, msgspec.DecodeError, UnicodeDecodeError, KeyError, IndexError) as error:
            raise Fault(f"the state of format 1 is damaged: {error}") from None

    def _add_call(self, place: str, signed: bytes, outcome: Outcome) -> None:
        try:
            call = c.open_call(signed)
        except c.Invalid as error:
            raise Fault(f"{place} is recorded as {outcome.status}, but: {error}") from None
        about = c.call_id(signed), call.kind, call.sender
        expect(place, "id, kind and sender", (outcome.id, outcome.kind, outcome.sender), about)
        if outcome.id in self._outcomes:
            return expect(place, "outcome", outcome, self._outcomes[outcome.id])
        self._outcomes[outcome.id] = outcome
        if not outcome.accepted:
            return None
        if call.receipts:
            raise Fault(f"{place} is of format 2, and the ledger says that it was not upgraded yet")
        match body := call.body:
            case c.Found():
                self._keys |= {member.name: member.key for member in body.members}
            case c.OpenWallet():
                self._keys[call.sender] = call.key
            case c.Support(Admit(member)) if self._books.has_passed(outcome):
                self._keys[member.name] = member.key
            case c.SubmitTask(task):
                self._tasks[task.name] = task
            case c.ContestCall():
                self._answers[contest_row(body.block, body.contest)].append(call)
        if not isinstance(body, c.Apply):
            expect(place, "key", call.key, self._keys.get(call.sender))
        return self._books.add(call, outcome)

    def _check(
        self, state: State, values: Mapping[str, bytes]
    ) -> Iterator[tuple[Round, Task, Contest]]:
        keys = {name: member.key for name, member in MEMBER.rows(values).items()}
        for table, stored, signed in (
            (OUTCOME, OUTCOME.rows(values), self._outcomes),
            (MEMBER, keys, self._keys),
            (TASK, TASK.rows(values), self._tasks),
        ):
            for row in sorted({*stored, *signed}):
                expect(table.key(row), "record", stored.get(row), signed.get(row))
        for task in self._tasks.values():
            root = first_link(task)
            expect(LINK.key(root.id), "record", state.get(LINK, root.id), root)
        for block in range(1, state.need(HEAD).block + 1):
            round = state.need(ROUND, block)
            task = self._tasks[round.task]
            rows = (contest_row(block, contest) for contest in round.contests)
            contests = {row: CONTEST.decode(values[CONTEST.key(row)]) for row in rows}
            for row, contest in contests.items():
                _check_answers(CONTEST.key(row), task, contest, self._answers.pop(row, []))
                _check_lineage(state, CONTEST.key(row), contest)
                if contest.verdict:
                    yield round, task, contest
            for track in round.tracks if round.settled is not None else ():
                link = state.need(LINK, track.contest)
                found = link.model.weights, link.model.metrics, link.step
                expect(ROUND.key(block), "model", (track.model, track.metrics, track.step), found)
            self._books.check_rewards(round, task, list(contests.values()))
        if self._answers:
            raise Fault(f"the state lacks contest {min(self._answers)}, which has signed answers")
        self._books.check_balances(values)


def _check_answers(place: str, task: Task, contest: Contest, calls: list[c.Call]) -> None:
    proposals: dict[str, Proposal] = {}
    ballots, reports = {}, {}
    for call in calls:
        match body := call.body:
            case c.Propose():
                proposals[call.sender] = Proposal(
                    body.commitment,
                    body.norms,
                    body.validation_loss,
                    contribution=body.contribution,
                )
            case c.Reveal():
                entry = replace(proposals[call.sender], weights=body.weights, records=body.records)
                seal = c.commitment(call.sender, contest.id, body.weights, body.records)
                expect(place, f"commitment of {call.sender}", entry.commitment, seal)
                proposals[call.sender] = entry
            case c.Predict():
                proposals[call.sender] = replace(
                    proposals[call.sender], predictions=body.predictions
                )
            case c.Vote():
                ballots[call.sender] = body.ranking
            case c.Report():
                reports[call.sender] = body.verdict
    expect(place, "proposals", contest.proposals, proposals)
    expect(place, "ballots", contest.ballots, ballots)
    expect(place, "reports", contest.reports, reports)
    if contest.verdict:
        majority = find_majority(contest, exact=False)
        expect(place, "verdict", substance(contest.verdict), majority and substance(majority))
        revealed = (name for name, entry in proposals.items() if entry.weights)
        expect(place, "candidates", contest.candidates, draw_lot(task.seed, contest.step, revealed))
        bounds = calculate_bounds(entry.norms for entry in proposals.values())
        expect(place, "bounds", contest.bounds, bounds if contest.terms.clip else None)


def _check_lineage(state: State, place: str, contest: Contest) -> None:
    if contest.base:
        expect(place, "start", contest.base, state.need(LINK, contest.parent).model)
    if result := contest.result:
        verdict = contest.verdict
        made = verdict and (verdict.model, verdict.method_state, verdict.metrics)
        expect(place, "result", (result.weights, result.method_state, result.metrics), made)
        link = state.need(LINK, contest.id)
        stored = link.parent, link.step, link.roster, link.model, link.winners
        played = contest.parent, contest.step, contest.roster, result, verdict and verdict.winners
        expect(LINK.key(contest.id), "contest", stored, played)
