"""A peer's Fabric blocks in one file, for an audit after the network is gone.

The file is a line that names its format, then each block behind its length in four bytes, then a
length of zero.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from fabric_protos.common.common_pb2 import Block
from google.protobuf.message import DecodeError

from pocl_chaincode.functions import MAX_MESSAGE_BYTES
from pocl_ledger.errors import BadEvidence, LedgerError
from pocl_ledger.files import write_file

_KIND = b"pocl fabric blocks "
_FIRST_LINE = _KIND + b"1\n"
_END = bytes(4)


def save_blocks(blocks: Iterable[Any], path: Path) -> None:
    """Write `FabricLedger.blocks()` to a file, all or nothing."""
    encoded = (block.SerializeToString() for block in blocks)
    framed = (len(raw).to_bytes(4) + raw for raw in encoded)
    write_file(path, chain([_FIRST_LINE], framed, [_END]))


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
        while (head := file.read(4)) != _END:
            place, size = file.tell(), int.from_bytes(head)
            if len(head) < 4 or size > MAX_MESSAGE_BYTES or len(raw := file.read(size)) < size:
                raise BadEvidence(f"{path} is cut short or damaged at byte {place}")
            try:
                yield Block.FromString(raw)
            except DecodeError:
                raise BadEvidence(f"{path} is damaged at byte {place}") from None
        if file.read(1):
            raise BadEvidence(f"{path} goes on after its last block")
