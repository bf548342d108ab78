"""Where a network's files are."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from filelock import FileLock, Timeout

from pocl_network.errors import NetworkError

T = TypeVar("T")


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.nodes = root / "nodes"
        self.embedded = root / "ledger.sqlite"
        self.plan = root / "plan.json"
        """Written last, so a network without it was never started."""
        self.founding = root / "founding.call"
        """The signed call that founds the network. Any organisation may send it."""
        self.trusted = root / "ca.crt"
        """The certificates of those of our services that speak TLS."""

    @classmethod
    def in_home(cls, home: Path) -> Self:
        return cls(home / "network")

    def node(self, name: str) -> Path:
        return self.nodes / name

    def client(self, organisation: str) -> Path:
        """What `FabricLedger` opens. It belongs to the organisation's admin app."""
        return self.node(f"{organisation}-admin") / "fabric"

    def operator(self, organisation: str) -> Path:
        """The keys that join the organisation's nodes to the channel, and approve chaincode."""
        return self.node(f"{organisation}-operator")

    def home_files(self, organisation: str) -> Path:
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


def read_record(path: Path, kind: type[T], cure: str) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise NetworkError(f"{path} is damaged or from a newer pocl ({error}): {cure}") from None


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
