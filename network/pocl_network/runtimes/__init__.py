"""What runs a network's nodes. To add a runtime, implement this and list it in `table.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Protocol

from pocl_chaincode.encoding import Record
from pocl_network.spec.plan import Hosting


class Status(Record, frozen=True):
    name: str
    state: str
    """`running` or `stopped`. A container may also be `starting`, `unhealthy` or `done`."""
    address: str
    pid: int | None = None


class Runtime(Protocol):
    """The network of one home. What another tool must do raises a `NetworkError` that names it."""

    hosting: ClassVar[Hosting]
    home: Path

    def __init__(self, home: Path) -> None: ...

    @staticmethod
    def runs_from(home: Path) -> bool:
        """Whether the home has a network of this runtime, even a stopped or damaged one."""

    def status(self) -> list[Status]: ...

    def read_log(self, name: str, lines: int, *, follow: bool) -> Iterator[bytes]: ...

    def start(self, *names: str) -> None:
        """Start these nodes. Without names, start all that are stopped and wait for them."""

    def stop(self, *names: str, kill: bool = False) -> None:
        """Stop these nodes, or all. With `kill` they get no chance to finish anything."""

    def upgrade(self) -> bool:
        """Run this pocl's code over the same state. False if other organisations must follow."""

    def remove(self) -> None:
        """Stop the nodes, and remove their data and the keys in the home."""

    def hand_key(self, key: Path, name: str) -> bool:
        """Copy a key file into a node's folder. False if that node does not run from here."""
