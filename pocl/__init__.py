"""Federated learning as a contest on a ledger. `pocl.run(experiment)` is `pocl run`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pocl.auditing.audit import audit
    from pocl.behaviours import behaviour
    from pocl.experiments.running import Run, run
    from pocl_learning.errors import BadInput
    from pocl_miner.miner import Miner

__all__ = ["BadInput", "Miner", "Run", "audit", "behaviour", "run"]

# Loaded on first use, so that commands that train nothing start quickly.
_HOMES = {
    "BadInput": "pocl_learning.errors",
    "Miner": "pocl_miner.miner",
    "Run": "pocl.experiments.running",
    "audit": "pocl.auditing.audit",
    "behaviour": "pocl.behaviours",
    "run": "pocl.experiments.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pocl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
