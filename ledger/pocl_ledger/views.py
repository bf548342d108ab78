"""A round, as those who take part in it see it."""

from dataclasses import dataclass
from functools import cached_property

from pocl_chaincode.phases import OPEN
from pocl_chaincode.records import Contest, Head, Round, Task
from pocl_chaincode.tables import CONTEST, HEAD, ROUND, TASK, contest_row
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class RoundView:
    """One moment of one round."""

    head: Head
    round: Round
    task: Task
    contests: tuple[Contest, ...]

    @property
    def open_contests(self) -> list[Contest]:
        return [contest for contest in self.contests if contest.phase in OPEN]

    @cached_property
    def awaited(self) -> dict[str, list[Contest]]:
        """The members that the round waits for, each with the contests that do."""
        awaited: dict[str, list[Contest]] = {}
        for contest in self.contests:
            for name in contest.waiting:
                awaited.setdefault(name, []).append(contest)
        return awaited

    def awaiting(self, name: str) -> list[Contest]:
        return self.awaited.get(name, [])


def read_round(ledger: Ledger, block: int, task: Task | None = None) -> RoundView | None:
    """With all its contests, by step. A task that is given, and is the round's, saves a read."""
    values = ledger.read([HEAD.key(), ROUND.key(block)], [CONTEST.key(contest_row(block))])
    head, round = HEAD.pick(values) or Head(), ROUND.pick(values, block)
    if round is None:
        return None
    places = {contest: place for place, contest in enumerate(round.contests)}
    contests = sorted(CONTEST.rows(values).values(), key=lambda c: (c.step, places.get(c.id, -1)))
    return RoundView(head, round, _task_of(ledger, round, task), tuple(contests))


class RoundWatcher:
    """Looks at the latest round's latest contests, in one read for as long as they stay those."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._block = 0
        self._contests: tuple[str, ...] = ()
        self._task: Task | None = None

    def look(self) -> RoundView | None:
        """None before the first round."""
        while True:
            block, expected = self._block, self._contests
            rows = [contest_row(block, contest) for contest in expected]
            values = self._ledger.read([HEAD.key(), ROUND.key(block), *map(CONTEST.key, rows)])
            head, round = HEAD.pick(values) or Head(), ROUND.pick(values, block)
            if head.block != block:
                self._block, self._contests = head.block, ()
            elif round is None:
                return None
            elif round.contests != expected:
                self._contests = round.contests
            else:
                self._task = task = _task_of(self._ledger, round, self._task)
                found = CONTEST.rows(values)
                return RoundView(head, round, task, tuple(found[row] for row in rows))


def _task_of(ledger: Ledger, round: Round, known: Task | None) -> Task:
    return known if known and known.name == round.task else ledger.need(TASK, round.task)
