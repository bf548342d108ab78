"""Aggregating each contest again, from its artifacts."""

import math

from pocl.auditing.findings import Fault, Findings
from pocl_aggregator.aggregator import Examination
from pocl_chaincode.encoding import BILLION, sha256
from pocl_chaincode.records import Contest, Round, Task
from pocl_learning.shelf import Shelf
from pocl_ledger.artifacts import Artifacts

METRIC_TOLERANCE = 0.005
"""Metrics come from a forward pass, which may differ a little between machines."""


class _Unchanged:
    """A store that keeps nothing that is put into it, so that an audit leaves no trace."""

    def __init__(self, artifacts: Artifacts) -> None:
        self._artifacts = artifacts

    def put(self, data: bytes, *, lasting: bool = False) -> str:
        return sha256(data)

    def get(self, digest: str) -> bytes:
        return self._artifacts.get(digest)


class VerdictCheck:
    def __init__(self, artifacts: Artifacts, findings: Findings) -> None:
        self._store = _Unchanged(artifacts)
        self._shelf = Shelf(artifacts.get)
        self._findings = findings

    def check(self, round: Round, task: Task, contest: Contest) -> None:
        place = f"round {round.number} of task {task.name}, contest {contest.id[:12]}"
        reported = contest.verdict
        assert reported is not None
        found = Examination(task, contest, self._shelf).conclude(self._store)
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
        for miner, reason in found.disqualified.items():
            if reason.startswith("artifact"):
                self._findings.unchecked.append(
                    f"{place}: whether {miner} did hand in its artifacts"
                )
