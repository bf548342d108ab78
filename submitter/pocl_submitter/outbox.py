"""Calls on disk, from before they are sent until each has a final outcome."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import msgspec
from filelock import FileLock, Timeout

from pocl_chaincode.encoding import Record
from pocl_ledger.errors import LedgerError
from pocl_ledger.files import write_file


class _Saved(Record, frozen=True):
    format: Literal[1]
    calls: Sequence[bytes]


class Outbox:
    """Senders may share a folder. Each holds a lock on its own calls, until it ends or dies."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sender = secrets.token_hex(8)
        self._own = self._lock(self._sender)

    def __enter__(self) -> Self:
        self._own.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self._own.release()
        Path(self._own.lock_file).unlink(missing_ok=True)

    def save(self, calls: Sequence[bytes]) -> Path:
        """Delete the file once the calls are settled."""
        path = self._folder / f"{self._sender}-{secrets.token_hex(8)}.calls"
        write_file(path, msgspec.msgpack.encode(_Saved(1, calls)), mode=0o600)
        return path

    def left_over(self) -> Iterator[tuple[Path, Sequence[bytes]]]:
        """What senders that have ended left behind."""
        for sender in {path.stem.partition("-")[0] for path in self._folder.glob("*.calls")}:
            with suppress(Timeout), self._lock(sender) as lock:
                for path in sorted(self._folder.glob(f"{sender}-*.calls")):
                    yield path, _load(path)
                Path(lock.lock_file).unlink(missing_ok=True)

    def _lock(self, sender: str) -> FileLock:
        return FileLock(self._folder / f"{sender}.lock", timeout=0)


def _load(path: Path) -> Sequence[bytes]:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=_Saved).calls
    except msgspec.DecodeError as error:
        raise LedgerError(f"{path} holds no calls that this pocl reads: {error}") from None
