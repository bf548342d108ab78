"""Aggregating each contest again, from its artifacts."""

import math
from collections.abc import Container
from contextlib import suppress
from typing import IO

from pocl.auditing.findings import Fault, Findings
from pocl_aggregator.aggregator import Examination
from pocl_chaincode.encoding import BILLION
from pocl_chaincode.records import Contest, Round, Task, Verdict
from pocl_learning.shelf import Shelf
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.errors import BadArtifact

METRIC_TOLERANCE = 0.005
"""Metrics come from a forward pass, which may differ a little between machines."""


class _Unchanged(Artifacts):
    """A store that keeps nothing that is put into it, so that an audit leaves no trace."""

    def __init__(self, artifacts: Artifacts, hidden: Container[str] = ()) -> None:
        self._artifacts = artifacts
        self._hidden = hidden

    def open(self, digest: str) -> IO[bytes]:
        if digest in self._hidden:
            raise BadArtifact(f"artifact {digest} is missing")
        return self._artifacts.open(digest)

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        pass


class VerdictCheck:
    def __init__(self, artifacts: Artifacts, findings: Findings, *, network: bool) -> None:
        self._network = network
        self._store = _Unchanged(artifacts)
        self._shelf = Shelf(artifacts.open)
        self._findings = findings

    def check(self, round: Round, task: Task, contest: Contest) -> None:
        place = f"round {round.number} of task {task.name}, contest {contest.id[:12]}"
        self._shelf.turn_to(round.block)
        reported = contest.verdict
        assert reported is not None
        # On a network, an artifact can turn up after the aggregators have looked for it.
        late = self._find_late(contest, reported) if self._network else {}
        shelf = Shelf(_Unchanged(self._store, late).open) if late else self._shelf
        found = Examination(task, contest, shelf).conclude(self._store)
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
            if claimed != real:
                raise Fault(f"{place}: the {what} should be {real}, and the ledger has {claimed}")
        for name, value in found.metrics.items():
            claim, truth = reported.metrics[name] / BILLION, value / BILLION
            if not math.isclose(claim, truth, rel_tol=METRIC_TOLERANCE, abs_tol=METRIC_TOLERANCE):
                raise Fault(f"{place}: the {name} should be {truth}, and the ledger has {claim}")
        self._findings.count("models")
        for digest, miner in late.items():
            self._findings.unchecked.append(
                f"{place}: whether artifact {digest[:12]} of {miner} came too late, or the"
                " aggregators called it missing falsely. It is there now"
            )
        for miner, reason in found.disqualified.items():
            if reason.startswith("artifact") and miner not in late.values():
                self._findings.unchecked.append(
                    f"{place}: whether {miner} did hand in its artifacts"
                )

    def _find_late(self, contest: Contest, verdict: Verdict) -> dict[str, str]:
        """The artifacts that a verdict calls missing, and that are there, with their miners."""
        late = {}
        for miner, reason in (*verdict.disqualified.items(), *verdict.void_ballots.items()):
            entry = contest.proposals[miner]
            for digest in filter(None, (entry.weights, entry.records, entry.predictions)):
                if reason == f"artifact {digest} is missing":
                    with suppress(BadArtifact), self._store.open(digest):
                        late[digest] = miner
        return late
