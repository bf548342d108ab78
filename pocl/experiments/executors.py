"""Where a run's miners work: on threads, or in other processes. `on_ray` has a third place."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Protocol

from pocl.experiments.participants import MinerSetup
from pocl_aggregator.aggregator import Aggregator
from pocl_chaincode.calls import read_call
from pocl_learning.cache import ArtifactCache
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.errors import Unavailable
from pocl_ledger.views import RoundView

Jobs = list[Future[list[bytes]]]
"""Each ends with some signed calls."""


class Executor(Protocol):
    """Some of a run's members, and the place where they work for the whole run."""

    def submit(self, view: RoundView) -> Jobs:
        """Set to work those of them whom the round awaits."""

    def close(self) -> None: ...


def collect_answers(
    executors: Iterable[Executor], view: RoundView, miners: Sequence[str]
) -> list[bytes]:
    """Every call that the round awaits, in the miners' order, so that timing decides nothing."""
    try:
        jobs = [job for executor in executors for job in executor.submit(view)]
        calls = [call for job in jobs for call in job.result()]
    except BrokenExecutor:
        raise Unavailable("a process of this run has ended: go on with --resume") from None
    places = {name: place for place, name in enumerate(miners)}
    return sorted(calls, key=lambda call: places.get(read_call(call).sender, len(places)))


class Threads:
    """Members in this process. They share one cache, so each artifact is decoded once."""

    def __init__(self, miners: Iterable[MinerSetup], artifacts: Artifacts, count: int) -> None:
        self.cache = ArtifactCache(artifacts.open)
        self.aggregator: Aggregator | None = None
        self._miners = [setup.make_miner(artifacts, self.cache) for setup in miners]
        self._pool = ThreadPoolExecutor(count)

    def submit(self, view: RoundView) -> Jobs:
        # A miner takes its contests together, to train once for all that share a start.
        owed = ((miner, view.awaiting(miner.name)) for miner in self._miners)
        jobs = [self._pool.submit(miner.answer, view, each) for miner, each in owed if each]
        if aggregator := self.aggregator:
            contests = view.awaiting(aggregator.name)
            jobs += (self._pool.submit(aggregator.answer, view, [each]) for each in contests)
        return jobs

    def answer(self, view: RoundView) -> list[bytes]:
        return [call for job in self.submit(view) for call in job.result()]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Process:
    """Miners in a process of their own, since Python keeps threads to about one core."""

    def __init__(self, miners: Sequence[MinerSetup], artifacts: Artifacts, threads: int) -> None:
        self._names = {setup.entry.name for setup in miners}
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, context, _move_in, (miners, artifacts, threads))

    def submit(self, view: RoundView) -> Jobs:
        return [self._pool.submit(_answer, view)] if self._names & view.awaited.keys() else []

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


_resident: Threads
"""In a `Process`, its miners."""


def _move_in(miners: Sequence[MinerSetup], artifacts: Artifacts, threads: int) -> None:
    global _resident
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _resident = Threads(miners, artifacts, threads)


def _answer(view: RoundView) -> list[bytes]:
    return _resident.answer(view)


def _end_with_parent() -> None:
    """A pool's worker would wait for ever once the run has been killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
