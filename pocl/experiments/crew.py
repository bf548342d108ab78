"""The miners and the aggregator of a run, at work on this machine's cores."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from pocl.experiments.participants import Part
from pocl_aggregator.aggregator import Aggregator
from pocl_chaincode.calls import read_call
from pocl_chaincode.records import Contest
from pocl_learning.cache import ArtifactCache
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.views import RoundView

MakeAggregator = Callable[[Artifacts, ArtifactCache], Aggregator]


class Crew(Protocol):
    def answer(self, view: RoundView) -> list[bytes]:
        """Every call that the crew's members owe, in an order that depends on no timing."""

    def close(self) -> None: ...


class LocalCrew:
    def __init__(
        self,
        parts: Iterable[Part],
        make_aggregator: MakeAggregator | None,
        artifacts: Artifacts,
        threads: int | None = None,
    ) -> None:
        cache = ArtifactCache(artifacts.open)
        self._miners = {part.entry.name: part.make_miner(artifacts, cache) for part in parts}
        self._aggregator = make_aggregator(artifacts, cache) if make_aggregator else None
        self._pool = ThreadPoolExecutor(threads or count_cores())

    def answer(self, view: RoundView, only: Container[str] | None = None) -> list[bytes]:
        owed = {n: each for n, each in find_owed(view).items() if only is None or n in only}
        # A miner takes its contests together, to train once for all that share a start.
        jobs = [
            self._pool.submit(miner.answer, view, owed[name])
            for name, miner in self._miners.items()
            if name in owed
        ]
        if self._aggregator:
            contests = owed.get(self._aggregator.name, ())
            jobs += (self._pool.submit(self._aggregator.answer, view, [c]) for c in contests)
        return [call for job in jobs for call in job.result()]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def find_owed(view: RoundView) -> Mapping[str, Sequence[Contest]]:
    """The contests that wait for each member."""
    owed = defaultdict(list)
    for contest in view.contests:
        for name in contest.waiting:
            owed[name].append(contest)
    return owed


def in_order(calls: Iterable[bytes], parts: Sequence[Part]) -> list[bytes]:
    """As a `LocalCrew` gives them: by the miners' places, and the aggregator's last."""
    places = {part.entry.name: place for place, part in enumerate(parts)}
    return sorted(calls, key=lambda call: places.get(read_call(call).sender, len(places)))


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
