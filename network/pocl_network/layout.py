"""Where a network's files are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pocl_network.errors import NetworkError


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def plan(self) -> Path:
        """Written last, so a network without it was never started."""
        return self.root / "plan.json"

    @property
    def nodes(self) -> Path:
        return self.root / "nodes"

    def node(self, name: str) -> Path:
        return self.nodes / name

    def client(self, organisation: str) -> Path:
        """What `FabricLedger` opens. It belongs to the organisation's admin app."""
        return self.node(f"{organisation}-admin") / "fabric"

    def operator(self, organisation: str) -> Path:
        """The keys that join the organisation's nodes to the channel, and approve chaincode."""
        return self.node(f"{organisation}-operator")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep any other command from changing the network meanwhile."""
        try:
            held = FileLock(self.root / "lock").acquire(timeout=1)
        except Timeout:
            raise NetworkError(
                f"another command is using the network in {self.root}: wait for it to end"
            ) from None
        with held:
            yield
