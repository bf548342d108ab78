"""Aggregating each contest again, from its artifacts."""

import math
from collections.abc import Container
from contextlib import suppress
from typing import IO

from msgspec.structs import replace

from pocl.auditing.findings import Fault, Findings, expect
from pocl_aggregator.aggregator import Examination
from pocl_chaincode.ballots import checks_losers
from pocl_chaincode.encoding import BILLION, Figure
from pocl_chaincode.records import Contest, Round, Task, Verdict
from pocl_learning.cache import ArtifactCache
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.errors import BadArtifact

METRIC_TOLERANCE = 0.005
"""Metrics come from a forward pass, which may differ a little between machines."""

_PRUNED = "whether losers earned their credit with true predictions, where their models are pruned"


class _Unchanged(Artifacts):
    """A store that keeps nothing that is put into it, so that an audit leaves no trace.

    An artifact that it hides counts against its miner.
    """

    def __init__(self, artifacts: Artifacts, hidden: Container[str] = ()) -> None:
        self._artifacts = artifacts
        self._hidden = hidden

    def open(self, digest: str) -> IO[bytes]:
        if digest in self._hidden:
            raise BadInput(f"artifact {digest} is missing")
        return self._artifacts.open(digest)

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        pass


class VerdictCheck:
    def __init__(self, artifacts: Artifacts, findings: Findings, *, network: bool) -> None:
        self._network = network
        self._store = _Unchanged(artifacts)
        self._cache = ArtifactCache(artifacts.open)
        self._findings = findings

    def check(self, round: Round, task: Task, contest: Contest, *, format_1: bool) -> None:
        place = f"round {round.number} of task {task.name}, contest {contest.id[:12]}"
        self._cache.turn_to(round.block)
        reported = contest.verdict
        assert reported is not None
        missing = self._find_missing(contest, reported) if format_1 else {}
        cache = ArtifactCache(_Unchanged(self._store, missing).open) if missing else self._cache
        pruned = self._find_pruned(contest, reported)
        found = Examination(task, contest, cache, pruned).conclude(self._store)
        if format_1:
            metrics = {name: _rounded(value) for name, value in found.metrics.items()}
            found = replace(found, change=_rounded(found.change), metrics=metrics)
        comparisons = {
            "void ballots": (sorted(reported.void_ballots), sorted(found.void_ballots)),
            "disqualified": (sorted(reported.disqualified), sorted(found.disqualified)),
            "winners": (reported.winners, found.winners),
            "model": (reported.model, found.model),
            "method's state": (reported.method_state, found.method_state),
            "contributions, and so the rewards,": (reported.contributions, found.contributions),
            "change": (reported.change, found.change),
            "names of the metrics": (sorted(reported.metrics), sorted(found.metrics)),
        }
        for what, (claimed, real) in comparisons.items():
            expect(place, what, claimed, real)
        for name, value in found.metrics.items():
            claim, truth = reported.metrics[name] / BILLION, value / BILLION
            if not math.isclose(claim, truth, rel_tol=METRIC_TOLERANCE, abs_tol=METRIC_TOLERANCE):
                raise Fault(f"{place}: the {name} should be {truth}, and the ledger has {claim}")
        self._findings.count("models")
        for digest, miner in missing.items():
            self._findings.unchecked.append(
                f"{place}: whether {miner} handed in artifact {digest[:12]} in time. The"
                " aggregators called it missing, and format 1 had no receipts"
            )

    def _find_pruned(self, contest: Contest, verdict: Verdict) -> set[str]:
        """The losers whose predictions can no longer be repeated."""
        pruned = {
            name
            for name in (contest.prediction_order if checks_losers(contest) else ())
            if name not in (*verdict.winners, *verdict.disqualified)
            for entry in [contest.proposals[name]]
            if not all(self._is_there(d) for d in (entry.weights, entry.predictions) if d)
        }
        if pruned and _PRUNED not in self._findings.unchecked:
            self._findings.unchecked.append(_PRUNED)
        return pruned

    def _find_missing(self, contest: Contest, verdict: Verdict) -> dict[str, str]:
        """The artifacts that a verdict of format 1 holds against their miners.

        On a network one could turn up after the aggregators had looked, but not in a run's folder.
        """
        missing = {}
        for miner, reason in (*verdict.disqualified.items(), *verdict.void_ballots.items()):
            entry = contest.proposals[miner]
            for digest in filter(None, (entry.weights, entry.records, entry.predictions)):
                if digest in reason and (self._network or not self._is_there(digest)):
                    missing[digest] = miner
        return missing

    def _is_there(self, digest: str) -> bool:
        with suppress(BadArtifact), self._store.open(digest):
            return True
        return False


def _rounded(figure: Figure) -> int:
    """Format 1 had whole billionths, up to 9e9."""
    return round(max(-9e18, min(figure, 9e18)))
