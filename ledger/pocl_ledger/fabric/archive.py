"""A peer's Fabric blocks in one file, for an audit after the network is gone.

The file is a line that names its format, then each block behind its length in four bytes, then a
length of zero.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fabric_protos.common.common_pb2 import Block
from google.protobuf.message import DecodeError

from pocl_chaincode.functions import MAX_MESSAGE_BYTES
from pocl_ledger.errors import LedgerError
from pocl_ledger.fabric.consortium import BadEvidence
from pocl_ledger.files import sync_path

_KIND = b"pocl fabric blocks "
_FIRST_LINE = _KIND + b"1\n"


def save_blocks(blocks: Iterable[Any], path: Path) -> None:
    """Write `FabricLedger.blocks()` to a file, all or nothing."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(_FIRST_LINE)
            for block in blocks:
                encoded = block.SerializeToString()
                file.write(len(encoded).to_bytes(4) + encoded)
            file.write(bytes(4))
        sync_path(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_path(path.parent)


def load_blocks(path: Path) -> Iterator[Any]:
    """Read the blocks back. `evidence.verify` checks them."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise LedgerError(f"cannot read {path}: {error.strerror}") from None
    with file:
        line = file.readline(64)
        if not line.startswith(_KIND):
            raise LedgerError(f"{path} is not a file of Fabric blocks")
        if line != _FIRST_LINE:
            raise LedgerError(f"{path} was written by a newer pocl: upgrade to read it")
        while (head := file.read(4)) != bytes(4):
            place, size = file.tell(), int.from_bytes(head)
            if len(head) < 4 or size > MAX_MESSAGE_BYTES or len(raw := file.read(size)) < size:
                raise BadEvidence(f"{path} is cut short or damaged at byte {place}")
            try:
                yield Block.FromString(raw)
            except DecodeError:
                raise BadEvidence(f"{path} is damaged at byte {place}") from None
        if file.read(1):
            raise BadEvidence(f"{path} goes on after its last block")
