"""Check Fabric blocks without a peer, and read the batches and their writes out of them.

All trust rests on the first block, which names the organisations' certificate authorities.
`validation` reaches each transaction's verdict again, and `configuration` follows changes to the
channel. Both ask `consortium` who may sign what, which rests on the other three modules.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from fabric_protos.common import common_pb2 as common
from google.protobuf.message import DecodeError

from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.client import CHAINCODE
from pocl_ledger.fabric.decoding import decode
from pocl_ledger.fabric.evidence.validation import Validator
from pocl_ledger.fabric.transaction import Transaction, batches_among, marks
from pocl_ledger.ledger import Entry

_MALFORMED = (DecodeError, IndexError, ValueError, msgspec.DecodeError)


def verify(blocks: Iterable[Any]) -> Iterator[tuple[Entry, dict[str, bytes]]]:
    """Each batch that took effect, with what it wrote. Raises `BadEvidence` at the first fault.

    The blocks come from `FabricLedger.blocks()` or from `archive.load_blocks`.
    """
    tip, validator = "", None
    for number, block in enumerate(blocks):
        try:
            _check_link(block, number, tip)
            tip = block_hash(block)
            if validator is None:
                (genesis,) = block.data.data
                validator = Validator(Transaction(decode(common.Envelope, genesis)))
                continue
            valid = batches_among(number, _check_block(block, validator))
            found = [(each.entry(place), _writes(each)) for place, each in valid]
        except BadEvidence as error:
            raise BadEvidence(f"Fabric block {number}: {error}") from None
        except _MALFORMED as error:
            raise BadEvidence(f"Fabric block {number} is malformed: {error}") from None
        yield from found
    if validator is None:
        raise BadEvidence("there are no Fabric blocks")


def block_hash(block: Any) -> str:
    """Two holders of a ledger who agree on a block's hash agree on all up to it."""
    return hashlib.sha256(header_bytes(block.header)).hexdigest()


def _check_link(block: Any, number: int, previous_hash: str) -> None:
    if block.header.number != number or block.header.previous_hash.hex() != previous_hash:
        raise BadEvidence("it does not follow the block before")
    if hashlib.sha256(b"".join(block.data.data)).digest() != block.header.data_hash:
        raise BadEvidence("its transactions do not match its hash")


def _check_block(block: Any, validator: Validator) -> list[Transaction]:
    """Gives the endorsed transactions that took effect."""
    signatures = block.metadata.metadata[common.SIGNATURES]
    validator.consortium.check_ordered(header_bytes(block.header), signatures)
    marked = [(_envelope(raw), valid) for raw, valid in marks(block)]
    valid = validator.check_block(block.header.number, marked)
    for transaction in valid:
        is_batch = transaction.is_batch
        for key, value in _writes(transaction).items():
            # The contracts never delete a key.
            if not value or not is_batch:
                raise BadEvidence(f"{key[:80]} was changed, and not by the contracts")
    return valid


def _envelope(raw: bytes) -> Any:
    """The hash covers the envelopes joined, so it does not fix where each one ends."""
    envelope = decode(common.Envelope, raw)
    known = envelope.SerializeToString()
    whole = envelope.payload and envelope.signature and raw.startswith(known)
    if not whole or decode(common.Envelope, raw[len(known) :]).ByteSize():
        raise BadEvidence("a transaction is not one whole envelope")
    return envelope


def _writes(transaction: Transaction) -> dict[str, bytes]:
    public = (each for each in transaction.accesses if each.table == (CHAINCODE, ""))
    return {str(key): value for access in public for key, value in access.writes.items()}


def header_bytes(header: Any) -> bytes:
    """Fabric hashes and signs a header as an ASN.1 sequence, whose lengths fit in one byte."""
    number = header.number.to_bytes(header.number.bit_length() // 8 + 1)
    fields = ((0x02, number), (0x04, header.previous_hash), (0x04, header.data_hash))
    body = b"".join(bytes([tag, len(value)]) + value for tag, value in fields)
    return bytes([0x30, len(body)]) + body
