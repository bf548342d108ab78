"""A run's miners on a Ray cluster. The ledger, the artifacts and the aggregator stay here.

The nodes share no files: artifacts travel through Ray's object store.
"""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from pocl.experiments.executors import Jobs, Threads
from pocl.experiments.participants import MinerSetup
from pocl_chaincode.records import Phase
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import Artifacts, checked
from pocl_ledger.errors import BadArtifact, Unavailable
from pocl_ledger.views import RoundView

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

try:
    import ray
except ModuleNotFoundError:
    raise BadInput('--ray needs Ray: install it with `pip install ".[ray]"`') from None


class RayActors:
    """One actor for each free CPU, each with a fixed set of miners and their data."""

    def __init__(self, address: str, miners: Sequence[MinerSetup], artifacts: Artifacts) -> None:
        self._connected = not ray.is_initialized()
        try:
            if self._connected:
                ray.init(address, logging_level="WARNING")
        except (ConnectionError, ValueError) as error:
            raise Unavailable(f"cannot reach Ray at {address}: {error}") from None
        free = ray.available_resources()
        count = max(1, min(len(miners), int(free.get("CPU", 0))))
        gpus = int(free.get("GPU", 0))
        # Ray shares a card out in fractions, and none may straddle two cards.
        share = int(100 / -(-count // gpus)) / 100 if gpus else 0
        actor = ray.remote(num_cpus=1, num_gpus=share, scheduling_strategy="SPREAD")(_Actor)
        self._actors = [
            (actor.remote(miners[n::count]), {setup.entry.name for setup in miners[n::count]})
            for n in range(count)
        ]
        self._artifacts = artifacts
        self._offered: dict[str, Any] = {}
        self._collector = ThreadPoolExecutor(1)

    def submit(self, view: RoundView) -> Jobs:
        self._offered = dict(self._offer(view))
        awaited = (actor for actor, names in self._actors if names & view.awaited.keys())
        calls = (actor.answer.remote(view, self._offered) for actor in awaited)
        return [self._collector.submit(self._collect, call) for call in calls]

    def close(self) -> None:
        self._collector.shutdown(wait=False, cancel_futures=True)
        for actor, _ in self._actors:
            ray.kill(actor)
        if self._connected:
            ray.shutdown()

    def _offer(self, view: RoundView) -> Iterator[tuple[str, Any]]:
        for digest in set(filter(None, _wanted(view))):
            with suppress(BadArtifact):
                yield digest, self._offered.get(digest) or ray.put(self._artifacts.get(digest))

    def _collect(self, call: Any) -> list[bytes]:
        try:
            answers, made = ray.get(call)
        except ray.exceptions.RayError as error:
            raise Unavailable(f"a Ray worker failed; go on with --resume: {error}") from None
        for artifact in made:
            self._artifacts.put(artifact)
        return list(answers)


class _Actor:
    def __init__(self, miners: Sequence[MinerSetup]) -> None:
        self._store = _ObjectStore()
        self._miners = Threads(miners, self._store, 1)

    def answer(
        self, view: RoundView, offered: Mapping[str, Any]
    ) -> tuple[list[bytes], list[bytes]]:
        self._store.offered, self._store.made = offered, []
        return self._miners.answer(view), self._store.made


class _ObjectStore(Artifacts):
    """An actor's artifacts: those that the run offers it, and those that its miners make."""

    def __init__(self) -> None:
        self.offered: Mapping[str, Any] = {}
        self.made: list[bytes] = []

    def open(self, digest: str) -> IO[bytes]:
        if digest not in self.offered:
            raise BadArtifact(f"artifact {digest} is missing")
        return checked(io.BytesIO(ray.get(self.offered[digest])), digest)

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        self.made.append(file.read())


def _wanted(view: RoundView) -> Iterator[str | None]:
    """The artifacts that miners may read in the phases now open."""
    yield view.task.blueprint
    for contest in view.open_contests:
        yield from (contest.base.weights, contest.base.previous) if contest.base else ()
        if contest.phase in (Phase.PREDICT, Phase.SEAL, Phase.VOTE):
            for proposal in contest.proposals.values():
                yield from (proposal.records or proposal.weights, proposal.predictions)
