"""Calls on disk, from before they are sent until each has a final outcome."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from pocl_chaincode.encoding import Record
from pocl_ledger.errors import LedgerError
from pocl_ledger.files import write_file


class _Saved(Record, frozen=True):
    format: Literal[1]
    calls: Sequence[bytes]


class Outbox:
    """Senders may share one: a call that two of them send takes effect once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, calls: Sequence[bytes]) -> Path:
        """Delete the file once the calls are settled."""
        path = self.folder / f"{secrets.token_hex(8)}.calls"
        write_file(path, msgspec.msgpack.encode(_Saved(1, calls)), mode=0o600)
        return path

    def left_over(self) -> Iterator[tuple[Path, Sequence[bytes]]]:
        for path in sorted(self.folder.glob("*.calls")):
            try:
                saved = msgspec.msgpack.decode(path.read_bytes(), type=_Saved)
            except FileNotFoundError:
                continue
            except msgspec.DecodeError as error:
                raise LedgerError(f"{path} holds no calls that this pocl reads: {error}") from None
            yield path, saved.calls
