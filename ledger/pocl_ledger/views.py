"""The latest round, as those who take part in it see it."""

from dataclasses import dataclass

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

    def awaiting(self, name: str) -> list[Contest]:
        return [contest for contest in self.contests if name in contest.waiting]


def read_round(ledger: Ledger, block: int, task: Task | None = None) -> RoundView | None:
    """None if there is no such round. A task that is given, and is the round's, saves a read."""
    return _read(ledger, block, task)[1]


class RoundWatcher:
    """Looks at the latest round, in one read for as long as it stays the latest."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._block = 0
        self._task: Task | None = None

    def look(self) -> RoundView | None:
        """None before the first round."""
        while True:
            head, view = _read(self._ledger, self._block, self._task)
            self._task = view.task if view else None
            if head.block == self._block:
                return view
            self._block = head.block


def _read(ledger: Ledger, block: int, task: Task | None) -> tuple[Head, RoundView | None]:
    values = ledger.read([HEAD.key(), ROUND.key(block)], [CONTEST.key(contest_row(block))])
    head, round = HEAD.pick(values) or Head(), ROUND.pick(values, block)
    if round is None:
        return head, None
    if task is None or task.name != round.task:
        task = ledger.need(TASK, round.task)
    contests = CONTEST.rows(values)
    ordered = tuple(contests[contest_row(block, contest)] for contest in round.contests)
    return head, RoundView(head, round, task, ordered)
