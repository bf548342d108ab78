"""Settled rounds, boiled down to what the views need. They never change, so each is read once."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pocl_admin.report.names import in_order
from pocl_admin.report.timelines import TrackTimeline, trace_timelines
from pocl_chaincode.encoding import BILLION
from pocl_chaincode.phases import OPEN
from pocl_chaincode.records import Contest, Phase, Progress, Round, Task
from pocl_chaincode.tables import HEAD, NETWORK, PROGRESS, TASK
from pocl_chaincode.tally import Standing, read_standings
from pocl_chaincode.words import explain
from pocl_ledger.errors import NotFound
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundView, read_round
from pocl_service.wording import explain_pause, name_method

T = TypeVar("T")

DISQUALIFIED = "disqualified"


class Incident(Struct, frozen=True):
    contest: str
    miner: str
    what: str
    reason: str


class RoundSummary(Struct, frozen=True):
    round: Round
    losses: dict[str, float]
    """Each miner's validation loss, on its primary track."""
    seconds: dict[Phase, float]
    incidents: tuple[Incident, ...]
    catch_ups: dict[str, int]
    """How many catch-up contests led up to a track."""
    standings: dict[str, tuple[Standing, bool]]
    """Each miner's on its primary track, where that is played for credit, and whether it won."""


class TaskHistory:
    """One task's settled rounds, oldest first. `unread` counts earlier ones that it still lacks."""

    def __init__(
        self,
        task: Task,
        progress: Progress,
        tries: list[RoundSummary],
        unread: int,
        cause: str,
        method: str,
    ) -> None:
        self.task = task
        self.progress = progress
        self.tries = tries
        self.summaries = list({summary.round.number: summary for summary in tries}.values())
        """The last try at each round."""
        self.rounds = [summary.round for summary in self.summaries]
        self.unread = unread
        self.cause = cause
        """Why the task is paused."""
        self.method = method

    @property
    def played(self) -> int:
        """How many of the task's rounds are over, and count."""
        latest = self.rounds[-1].number if self.rounds else 0
        return min(latest - bool(self.progress.void), self.progress.round, self.task.rounds)

    @cached_property
    def timelines(self) -> dict[str, TrackTimeline]:
        return trace_timelines(self.rounds)

    @cached_property
    def miners(self) -> list[str]:
        groups = {round.miners + round.withdrawn for round in self.rounds}
        return in_order({name for group in groups for name in group})

    @cached_property
    def metrics(self) -> list[str]:
        tracks = (track for round in self.rounds[:1] + self.rounds[-20:] for track in round.tracks)
        return sorted({name for track in tracks for name in track.metrics})


class HistoryReader:
    """Keeps a summary of each round. Threads may share it: at worst, two read the same round."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._summaries: dict[int, RoundSummary] = {}
        self._interned: dict[Any, Any] = {}

    def read(self, name: str, patience: float = math.inf) -> TaskHistory:
        """Spends about `patience` seconds on rounds that it has not read, the latest first."""
        until = time.monotonic() + patience
        values = self._ledger.read([HEAD.key(), NETWORK.key(), TASK.key(name), PROGRESS.key(name)])
        head, task = HEAD.pick(values), TASK.pick(values, name)
        progress, network = PROGRESS.pick(values, name), NETWORK.pick(values)
        if not (head and network and task and progress):
            raise NotFound(f"there is no task {name}")
        blocks = [block for block in reversed(progress.blocks) if block <= head.block - head.open]
        summaries: list[RoundSummary] = []
        for block in blocks:
            if block not in self._summaries:
                if summaries and time.monotonic() > until:
                    break
                view = read_round(self._ledger, block, task)
                assert view is not None
                self._summaries[block] = self._summarise(view)
            summaries.append(self._summaries[block])
        cause, method = explain_pause(self._ledger, progress), name_method(task, progress, network)
        unread = len(blocks) - len(summaries)
        return TaskHistory(task, progress, summaries[::-1], unread, cause, method)

    def _summarise(self, view: RoundView) -> RoundSummary:
        contests = {contest.id: contest for contest in view.contests}
        losses, catch_ups, standings = {}, {}, {}
        for track in view.round.tracks:
            tip = contests.get(track.contest)
            for name in track.primaries:
                proposal = tip.proposals.get(name) if tip else None
                if proposal and proposal.validation_loss is not None:
                    losses[self._intern(name)] = proposal.validation_loss / BILLION
            if tip and tip.verdict and tip.terms.credit:
                primaries, winners = set(track.primaries), set(tip.verdict.winners)
                for each in read_standings(tip):
                    if (name := self._intern(each.name)) in primaries:
                        standings[name] = each._replace(name=name), name in winners
            if steps := sum(contest.catch_up for contest in _lead_up(contests, track.contest)):
                catch_ups[track.id] = steps
        tracks = tuple(
            replace(
                track, members=self._intern(track.members), primaries=self._intern(track.primaries)
            )
            for track in view.round.tracks
        )
        miners = self._intern(view.round.miners)
        round = replace(view.round, tracks=tracks, miners=miners, chunks=())
        incidents = tuple(found for contest in view.contests for found in find_incidents(contest))
        seconds = calculate_seconds(view.contests)
        return RoundSummary(round, losses, seconds, incidents, catch_ups, standings)

    def _intern(self, value: T) -> T:
        """The same names recur in every round, and one copy of them is enough."""
        shared: T = self._interned.setdefault(value, value)
        return shared


def _lead_up(contests: dict[str, Contest], contest: str) -> list[Contest]:
    """A contest of the round, after those of its ancestors that the round also plays."""
    chain = []
    while contest in contests:
        chain.append(contests[contest])
        contest = chain[-1].parent
    return chain[::-1]


def find_incidents(contest: Contest) -> Iterator[Incident]:
    verdict = contest.verdict
    for what, reasons in (
        (DISQUALIFIED, verdict.disqualified if verdict else {}),
        ("void ballot", verdict.void_ballots if verdict else {}),
        ("absent", contest.absent),
        ("void contest", {"": contest.reason} if contest.phase == Phase.VOID else {}),
    ):
        for miner, reason in reasons.items():
            yield Incident(contest.id, miner, what, explain(reason))


def calculate_seconds(contests: Sequence[Contest]) -> dict[Phase, float]:
    """Share a round's time among the phases: each moment goes to the earliest that is open."""
    changes: list[tuple[int, Phase, int]] = []
    for contest in contests:
        passed = [phase for phase in Phase if phase in contest.began]
        for phase, following in itertools.pairwise(passed):
            changes += (contest.began[phase], phase, 1), (contest.began[following], phase, -1)
    milliseconds = dict.fromkeys(OPEN, 0)
    running: Counter[Phase] = Counter()
    before = 0
    for now, phase, change in sorted(changes):
        if earliest := next((phase for phase in OPEN if running[phase] > 0), None):
            milliseconds[earliest] += now - before
        running[phase] += change
        before = now
    return {phase: spent / 1000 for phase, spent in milliseconds.items()}
