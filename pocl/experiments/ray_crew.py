"""A run's miners, spread over a Ray cluster. The ledger, artifacts and aggregator stay here.

The nodes share no files: artifacts travel through Ray's object store.
"""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from pocl.experiments.crew import LocalCrew, MakeAggregator, find_owed, in_order
from pocl.experiments.participants import Part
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


class RayCrew:
    """One actor for each free CPU, each with a fixed set of miners and their data."""

    def __init__(
        self, address: str, parts: Sequence[Part], aggregator: MakeAggregator, artifacts: Artifacts
    ) -> None:
        self._connected = not ray.is_initialized()
        try:
            if self._connected:
                ray.init(address, logging_level="WARNING")
        except (ConnectionError, ValueError) as error:
            raise Unavailable(f"cannot reach Ray at {address}: {error}") from None
        free = ray.available_resources()
        count = max(1, min(len(parts), int(free.get("CPU", 0))))
        gpus = int(free.get("GPU", 0))
        # Ray shares a card out in fractions, and none may straddle two cards.
        share = int(100 / -(-count // gpus)) / 100 if gpus else 0
        actor = ray.remote(num_cpus=1, num_gpus=share, scheduling_strategy="SPREAD")(_Workplace)
        self._workplaces = [
            ({part.entry.name for part in parts[n::count]}, actor.remote(parts[n::count]))
            for n in range(count)
        ]
        self._artifacts = artifacts
        self._local = LocalCrew((), aggregator, artifacts)
        self._parts = parts
        self._sent: dict[str, Any] = {}

    def answer(self, view: RoundView) -> list[bytes]:
        owed = find_owed(view).keys()
        self._sent = dict(self._share(view))
        jobs = [
            actor.answer.remote(view, self._sent)
            for names, actor in self._workplaces
            if names & owed
        ]
        calls = self._local.answer(view)
        try:
            results = ray.get(jobs)
        except ray.exceptions.RayError as error:
            raise Unavailable(f"a Ray worker failed; go on with --resume: {error}") from None
        for answers, made in results:
            calls += answers
            for artifact in made:
                self._artifacts.put(artifact)
        return in_order(calls, self._parts)

    def close(self) -> None:
        self._local.close()
        for _, actor in self._workplaces:
            ray.kill(actor)
        if self._connected:
            ray.shutdown()

    def _share(self, view: RoundView) -> Iterator[tuple[str, Any]]:
        for digest in set(filter(None, _wanted(view))):
            try:
                yield digest, self._sent.get(digest) or ray.put(self._artifacts.get(digest))
            except BadArtifact:
                continue


class _Workplace:
    """Runs in an actor."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._store = _ObjectStore()
        self._crew = LocalCrew(parts, None, self._store, threads=1)

    def answer(
        self, view: RoundView, offered: Mapping[str, Any]
    ) -> tuple[list[bytes], list[bytes]]:
        self._store.offered, self._store.made = offered, []
        return self._crew.answer(view), self._store.made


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
        yield contest.base.weights if contest.base else None
        if contest.phase in (Phase.PREDICT, Phase.VOTE):
            for proposal in contest.proposals.values():
                yield from (proposal.records, proposal.predictions)
                yield proposal.weights if view.task.judging == "models" else None
