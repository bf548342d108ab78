"""Where a command finds a ledger: a run's folder, an admin app, or the network in $POCL_HOME."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pocl.folders import RunFolder
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class Place:
    ledger: Ledger
    artifacts: Artifacts
    folder: RunFolder | None = None


@contextmanager
def open_place(where: str | None, member: str | None = None) -> Iterator[Place]:
    from pocl_ledger.embedded import EmbeddedLedger

    folder = RunFolder(Path(where or ""))
    folder.read_manifest()
    with EmbeddedLedger(folder.ledger, read_only=True) as ledger:
        yield Place(ledger, folder.artifacts, folder)
