"""Where a command finds a ledger: a run's folder, an admin app, or the network in $POCL_HOME."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pocl.experiments.folders import RunFolder
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.home import Home
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class LedgerSource:
    ledger: Ledger
    artifacts: Artifacts
    folder: RunFolder | None = None

    def fabric_blocks(self) -> Iterable[Any] | None:
        """The peers' own blocks, or None on the embedded ledger."""
        run = self.folder
        # A finished run on Fabric leaves an embedded copy of its ledger, and its blocks in a file.
        if run and (run.read_manifest().ledger == "fabric" or run.blocks.exists()):
            from pocl_ledger.fabric.archive import load_blocks

            return load_blocks(run.blocks)
        return self.ledger.blocks() if self.ledger.kind() == "fabric" else None


@contextmanager
def open_source(where: str | None) -> Iterator[LedgerSource]:
    """A network is read with whichever of the home's keys is allowed to."""
    if where is None or where.startswith(("http://", "https://")):
        with Home.find().connect(url=where) as client:
            yield LedgerSource(client, client.artifacts)
        return
    folder = RunFolder(Path(where))
    folder.read_manifest()  # Raises if this is no run's folder.
    if folder.network.exists() and not folder.blocks.exists():
        raise BadInput(f"the run in {where} has not finished: end it with `pocl run --resume`")
    with EmbeddedLedger(folder.ledger, read_only=True) as ledger:
        yield LedgerSource(ledger, folder.artifacts, folder)
