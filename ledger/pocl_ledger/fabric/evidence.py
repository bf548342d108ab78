"""Check Fabric blocks without a peer, and read the batches and their writes out of them.

All trust rests on the first block, which names the organisations' certificate authorities.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from fabric_protos.common import common_pb2 as common
from google.protobuf.message import DecodeError

from pocl_ledger.fabric.client import CHAINCODE
from pocl_ledger.fabric.consortium import BadEvidence, Consortium
from pocl_ledger.fabric.transaction import Transaction, batches, marks
from pocl_ledger.ledger import Entry

_MALFORMED = (DecodeError, IndexError, ValueError, msgspec.DecodeError)


def verify(blocks: Iterable[Any]) -> Iterator[tuple[Entry, dict[str, bytes]]]:
    """Each batch that took effect, with what it wrote. Raises `BadEvidence` at the first fault.

    The blocks come from `FabricLedger.blocks()` or from `archive.load_blocks`.
    """
    chain = _Chain()
    for number, block in enumerate(blocks):
        try:
            chain.append(number, block)
            found = [(each.entry(place), _writes(each)) for place, each in batches(block)]
        except BadEvidence as error:
            raise BadEvidence(f"Fabric block {number}: {error}") from None
        except _MALFORMED as error:
            raise BadEvidence(f"Fabric block {number} is malformed: {error}") from None
        yield from found
    if not chain.tip:
        raise BadEvidence("there are no Fabric blocks")


def block_hash(block: Any) -> str:
    """Two holders of a ledger who agree on a block's hash agree on all up to it."""
    return hashlib.sha256(header_bytes(block.header)).hexdigest()


class _Chain:
    _consortium: Consortium

    def __init__(self) -> None:
        self.tip = ""
        self._versions: dict[tuple[str, str], tuple[int, int]] = {}
        self._seen: set[str] = set()

    def append(self, number: int, block: Any) -> None:
        if block.header.number != number or block.header.previous_hash.hex() != self.tip:
            raise BadEvidence("it does not follow the block before")
        if hashlib.sha256(b"".join(block.data.data)).digest() != block.header.data_hash:
            raise BadEvidence("its transactions do not match its hash")
        if number:
            signatures = block.metadata.metadata[common.SIGNATURES]
            self._consortium.check_ordered(header_bytes(block.header), signatures)
        elif _opened(block.data.data[0]).header.type != common.CONFIG:
            raise BadEvidence("it does not configure a channel")
        for place, (raw, valid) in enumerate(marks(block)):
            # The hash covers the envelopes joined, so it does not fix where each one ends.
            envelope = common.Envelope.FromString(raw)
            whole = envelope.payload and envelope.signature and envelope.SerializeToString() == raw
            if number and not whole:
                raise BadEvidence(f"transaction {place} is not one whole envelope")
            if valid or not number:
                self._apply(Transaction(envelope), (number, place))
            else:
                self._check_void(envelope)
        self.tip = block_hash(block)

    def _apply(self, transaction: Transaction, version: tuple[int, int]) -> None:
        if transaction.header.type == common.CONFIG:
            self._consortium = Consortium(transaction.payload.data)
            return
        self._check_valid(transaction)
        self._seen.add(transaction.header.tx_id)
        for space, access in transaction.accesses.items():
            for write in access.writes:
                if space == CHAINCODE and (write.is_delete or not transaction.is_batch):
                    raise BadEvidence(f"{write.key[:80]} was changed, and not by the contracts")
                if write.is_delete:
                    self._versions.pop((space, write.key), None)
                else:
                    self._versions[space, write.key] = version

    def _check_valid(self, transaction: Transaction) -> None:
        header = transaction.payload.header
        self._consortium.check_created(header, transaction.envelope)
        if transaction.is_batch:
            self._consortium.check_endorsed(transaction.action.action)
        proposal = transaction.action.chaincode_proposal_payload
        proposed = hashlib.sha256(header.channel_header + header.signature_header + proposal)
        if proposed.digest() != transaction.response.proposal_hash:
            raise BadEvidence("a transaction's calls are not those that were endorsed")
        if transaction.header.tx_id in self._seen:
            raise BadEvidence("a transaction took effect twice")
        for space, access in transaction.accesses.items():
            for read in access.reads:
                version = (read.version.block_num, read.version.tx_num)
                if self._versions.get((space, read.key), (0, 0)) != version:
                    raise BadEvidence(f"a transaction read a stale {read.key[:80]}, yet counts")

    def _check_void(self, envelope: Any) -> None:
        """Nobody signs a peer's verdicts, so a batch could be hidden by marking it invalid."""
        try:
            transaction = Transaction(envelope)
        except _MALFORMED:
            return
        try:
            self._check_valid(transaction)
            hidden = transaction.is_batch
        except (BadEvidence, *_MALFORMED):
            hidden = False
        if hidden:
            raise BadEvidence("a valid batch is marked as invalid")
        self._seen.add(transaction.header.tx_id)


def _opened(raw: bytes) -> Transaction:
    return Transaction(common.Envelope.FromString(raw))


def _writes(transaction: Transaction) -> dict[str, bytes]:
    access = transaction.accesses.get(CHAINCODE)
    return {write.key: write.value for write in access.writes} if access else {}


def header_bytes(header: Any) -> bytes:
    """Fabric hashes and signs a header as an ASN.1 sequence, whose lengths fit in one byte."""
    number = header.number.to_bytes(header.number.bit_length() // 8 + 1)
    fields = ((0x02, number), (0x04, header.previous_hash), (0x04, header.data_hash))
    body = b"".join(bytes([tag, len(value)]) + value for tag, value in fields)
    return bytes([0x30, len(body)]) + body
