"""Where a network's files are."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from pocl_network.errors import NetworkError


@dataclass(frozen=True)
class Layout:
    root: Path

    @classmethod
    def in_home(cls, home: Path) -> Self:
        return cls(home / "network")

    @property
    def plan(self) -> Path:
        """Written last, so a network without it was never started."""
        return self.root / "plan.json"

    @property
    def nodes(self) -> Path:
        return self.root / "nodes"

    @property
    def founding(self) -> Path:
        """The signed call that founds the network. Any organisation may send it."""
        return self.root / "founding.call"

    @property
    def trusted(self) -> Path:
        """The certificates of those of our services that speak TLS."""
        return self.root / "ca.crt"

    @property
    def embedded(self) -> Path:
        return self.root / "ledger.sqlite"

    def node(self, name: str) -> Path:
        return self.nodes / name

    def client(self, organisation: str) -> Path:
        """What `FabricLedger` opens. It belongs to the organisation's admin app."""
        return self.node(f"{organisation}-admin") / "fabric"

    def operator(self, organisation: str) -> Path:
        """The keys that join the organisation's nodes to the channel, and approve chaincode."""
        return self.node(f"{organisation}-operator")

    def belongings(self, organisation: str) -> Path:
        """The `keys/` and `passwords/` that the organisation's home starts with."""
        return self.node(f"{organisation}-home")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep any other command from changing the network meanwhile."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            held = FileLock(self.root / "lock").acquire(timeout=1)
        except Timeout:
            raise NetworkError(
                f"another command is using the network in {self.root}: wait for it to end"
            ) from None
        with held:
            yield


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
