"""Where a command finds a ledger: a run's folder, an admin app, or the network in $POCL_HOME."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pocl.experiments.folders import RunFolder
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.home import Home
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class LedgerSource:
    ledger: Ledger
    artifacts: Artifacts
    fabric_blocks: Callable[[], Iterable[Any] | None]
    """The peers' own blocks, or None on the embedded ledger."""
    folder: RunFolder | None = None


@contextmanager
def open_source(where: str | None) -> Iterator[LedgerSource]:
    """A network is read with whichever of the home's keys is allowed to."""
    if where is None or where.startswith(("http://", "https://")):
        with Home.find().connect(url=where) as client:
            yield LedgerSource(
                client,
                client.artifacts,
                lambda: client.blocks() if client.health().ledger == "fabric" else None,
            )
        return
    from pocl_ledger.embedded import EmbeddedLedger

    folder = RunFolder(Path(where))
    on_fabric = folder.read_manifest().ledger == "fabric"
    if folder.network.exists() and not folder.blocks.exists():
        raise BadInput(f"the run in {where} has not finished: end it with `pocl run --resume`")

    def blocks() -> Iterable[Any] | None:
        if not (on_fabric or folder.blocks.exists()):
            return None
        from pocl_ledger.fabric.archive import load_blocks

        return load_blocks(folder.blocks)

    with EmbeddedLedger(folder.ledger, read_only=True) as ledger:
        yield LedgerSource(ledger, folder.artifacts, blocks, folder)
