"""From a model on the ledger to a file that plain Keras loads."""

from pathlib import Path
from typing import IO

from pocl_chaincode.tables import LINK, MAKER, TASK
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.ledger import Ledger


def export_model(
    ledger: Ledger, artifacts: Artifacts, model: str, path: Path, task: str | None = None
) -> None:
    """Two tasks can begin from the same weights, and `task` then says whose schema to use."""
    task = task or ledger.need(LINK, ledger.need(MAKER, model)[-1]).task
    write_model(artifacts.get(ledger.need(TASK, task).blueprint), artifacts.open(model), path)


def write_model(blueprint: bytes, weights: IO[bytes], path: Path) -> None:
    from pocl_learning import models
    from pocl_learning.weights import packing

    models.export(models.read_blueprint(blueprint), packing.read(weights), path)
