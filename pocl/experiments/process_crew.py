"""A run's miners, spread over more processes of this machine once that pays.

With a small model most of a miner's work is Python's, which threads cannot share out. But a process
takes seconds to load TensorFlow, so a run begins on threads, and goes on while the others load.
"""

import logging
import multiprocessing
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from pocl.experiments.crew import LocalCrew, MakeAggregator, count_cores, find_owed, in_order
from pocl.experiments.participants import Part
from pocl_learning import backend
from pocl_ledger.artifacts import ArtifactFolder
from pocl_ledger.views import RoundView
from pocl_miner.miner import Miner

log = logging.getLogger(__name__)

MOST_PROCESSES = 4
"""Each takes over half a gigabyte, and the ledger's part of a round stays in the first."""
WORTHWHILE_SECONDS = 20
"""Of miners' work that is still to come."""
BUSY_CORES = 1.6
"""Threads that keep this many cores at work are not held back by Python."""


class ProcessCrew:
    """Only for a process that runs nothing but pocl, so that a new one computes the same bits."""

    def __init__(
        self, parts: Sequence[Part], aggregator: MakeAggregator, artifacts: ArtifactFolder
    ) -> None:
        self._parts, self._artifacts = parts, artifacts
        self._local = LocalCrew(parts, aggregator, artifacts)
        self._branches: list[_Branch] = []
        self._at_work: list[_Branch] = []
        self._block = self._rounds = 0
        self._seconds = self._cpu_seconds = 0.0

    def answer(self, view: RoundView) -> list[bytes]:
        if view.round.block != self._block:
            self._begin_round(view)
        owed = find_owed(view).keys()
        asked = [branch for branch in self._at_work if branch.names & owed]
        for branch in asked:
            branch.ask(view)
        began, cpu_began = time.perf_counter(), time.process_time()
        calls = self._local.answer(view, owed - {n for branch in asked for n in branch.names})
        if any(part.entry.name in owed for part in self._parts):
            self._seconds += time.perf_counter() - began
            self._cpu_seconds += time.process_time() - cpu_began
        for branch in asked:
            if (answers := branch.hear()) is None:
                log.warning("A process of this run has ended. Its miners go on in the first.")
                self._at_work.remove(branch)
                answers = self._local.answer(view, branch.names)
            calls += answers
        return in_order(calls, self._parts)

    def close(self) -> None:
        self._local.close()
        for branch in self._branches:
            branch.close()

    def _begin_round(self, view: RoundView) -> None:
        """An honest miner remembers nothing from round to round, so this is when it can move."""
        ahead = self._seconds * (view.task.rounds - view.round.number + 1)
        held_back = self._cpu_seconds < BUSY_CORES * self._seconds
        # The first round's time includes tracing.
        if not self._branches and self._rounds > 1 and ahead >= WORTHWHILE_SECONDS and held_back:
            self._start_branches()
        self._at_work += [branch for branch in self._branches if branch.has_become_ready()]
        self._block, self._rounds = view.round.block, self._rounds + 1
        self._seconds = self._cpu_seconds = 0.0

    def _start_branches(self) -> None:
        movable = [part for part in self._parts if part.behaviour is Miner]
        room = psutil.virtual_memory().available // (2 * psutil.Process().memory_info().rss)
        count = min(MOST_PROCESSES, count_cores(), 1 + room, len(movable))
        if backend.load().is_on_cpu():
            self._branches += (
                _Branch(movable[at::count], self._artifacts, count_cores() // count)
                for at in range(1, count)
            )


class _Branch:
    """Another process, with some of the miners. It ends when this one does, however that is."""

    def __init__(self, parts: Sequence[Part], artifacts: ArtifactFolder, threads: int) -> None:
        self.names = {part.entry.name for part in parts}
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, parts, artifacts, threads))
        self._process.start()
        theirs.close()

    def has_become_ready(self) -> bool:
        return self._pipe.poll() and self.hear() is not None

    def ask(self, view: RoundView) -> None:
        with suppress(OSError):
            self._pipe.send(view)

    def hear(self) -> list[bytes] | None:
        """None if the process has ended."""
        try:
            calls: list[bytes] = self._pipe.recv()
        except (EOFError, OSError):
            return None
        return calls

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(
    pipe: Connection, parts: Sequence[Part], artifacts: ArtifactFolder, threads: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    crew = LocalCrew(parts, None, artifacts, threads)
    backend.load()
    # After an error of the disk, the first process meets it too, and reports it.
    with suppress(EOFError, OSError):
        pipe.send([])
        while True:
            pipe.send(crew.answer(pipe.recv()))
