"""From a model on the ledger to a file that plain Keras loads."""

from pathlib import Path

from pocl_chaincode.tables import LINK, MAKER, TASK
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.ledger import Ledger


def export_model(
    ledger: Ledger, artifacts: Artifacts, model: str, path: Path, task: str | None = None
) -> None:
    """Two tasks can begin from the same weights, and `task` then says whose schema to use."""
    from pocl_learning import export, tensors
    from pocl_learning.blueprint import Blueprint

    task = task or ledger.need(LINK, ledger.need(MAKER, model)[-1]).task
    blueprint = Blueprint.load(artifacts.get(ledger.need(TASK, task).blueprint))
    export.save(blueprint, tensors.load(artifacts.get(model)), path)
