"""A Fabric transaction, taken out of its many envelopes."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from fabric_protos.common import common_pb2 as common
from fabric_protos.ledger.rwset.kvrwset.kv_rwset_pb2 import HashedRWSet, KVRWSet
from fabric_protos.ledger.rwset.rwset_pb2 import TxReadWriteSet
from fabric_protos.msp.identities_pb2 import SerializedIdentity
from fabric_protos.peer import proposal_pb2, transaction_pb2
from fabric_protos.peer.chaincode_event_pb2 import ChaincodeEvent
from fabric_protos.peer.chaincode_pb2 import ChaincodeInvocationSpec
from fabric_protos.peer.proposal_response_pb2 import ProposalResponsePayload

from pocl_chaincode.calls import Batch
from pocl_chaincode.functions import EVENT, decode_outcomes
from pocl_chaincode.records import Outcome
from pocl_chaincode.shim import proposer
from pocl_ledger.fabric.checkpoint import Checkpoint
from pocl_ledger.fabric.client import CHAINCODE
from pocl_ledger.fabric.decoding import decode
from pocl_ledger.ledger import Entry

Key = str | bytes
"""A public key, or the hash of a private one."""

Version = tuple[int, int]
"""The block, and the place in it, of the transaction that last wrote a key."""

_EMPTY_HASH = hashlib.sha256().digest()


class KeyAccess(NamedTuple):
    """What a transaction did to a chaincode's public keys, or to one collection of private ones."""

    space: str
    collection: str
    reads: list[tuple[Key, Version | None]]
    writes: dict[Key, bytes]
    """An empty value deletes its key."""
    unusual: set[Key]
    """The keys that it wrote twice, or whose metadata it set."""
    scans: bool
    """Whether it read a range of keys."""

    @property
    def table(self) -> tuple[str, str]:
        return self.space, self.collection


class Transaction:
    """Each layer is decoded when it is first asked for."""

    def __init__(self, envelope: Any) -> None:
        self.envelope = envelope
        self.payload = decode(common.Payload, envelope.payload)
        self.header = decode(common.ChannelHeader, self.payload.header.channel_header)

    @cached_property
    def sender(self) -> Any:
        """Who signed the envelope, and a nonce."""
        return decode(common.SignatureHeader, self.payload.header.signature_header)

    @property
    def derived_id(self) -> str:
        return hashlib.sha256(self.sender.nonce + self.sender.creator).hexdigest()

    @property
    def id(self) -> str:
        """What a peer files it under."""
        return self.header.tx_id or self.derived_id

    @cached_property
    def actions(self) -> Any:
        return decode(transaction_pb2.Transaction, self.payload.data).actions

    @property
    def proposal_header(self) -> Any:
        """The header that the endorsers signed, whose creator need not be the envelope's."""
        where = self.payload.header.channel_header
        return common.Header(channel_header=where, signature_header=self.actions[0].header)

    @cached_property
    def action(self) -> Any:
        """The proposal, the endorsers' response to it, and their signatures."""
        return decode(transaction_pb2.ChaincodeActionPayload, self.actions[0].payload)

    @cached_property
    def response(self) -> Any:
        return decode(ProposalResponsePayload, self.action.action.proposal_response_payload)

    @cached_property
    def effect(self) -> Any:
        return decode(proposal_pb2.ChaincodeAction, self.response.extension)

    @cached_property
    def event(self) -> Any:
        return decode(ChaincodeEvent, self.effect.events)

    @cached_property
    def spaces(self) -> Any:
        """What it read and wrote, still encoded, for each chaincode."""
        return decode(TxReadWriteSet, self.effect.results).ns_rwset

    @cached_property
    def accesses(self) -> list[KeyAccess]:
        return [access for space in self.spaces for access in _accesses(space)]

    @property
    def is_batch(self) -> bool:
        """Whether it ran the contracts, unlike a change to the channel or a submitted read.

        The contracts have no private keys. A write to an organisation's own is valid on that
        organisation's word alone, whatever event comes with it.
        """
        return bool(
            self.header.type == common.ENDORSER_TRANSACTION
            and self.event.chaincode_id == CHAINCODE
            and self.event.event_name == EVENT
            and not any(space.collection_hashed_rwset for space in self.spaces)
        )

    @property
    def endorsers(self) -> tuple[str, ...]:
        endorsements = self.action.action.endorsements
        return tuple(decode(SerializedIdentity, each.endorser).mspid for each in endorsements)

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return decode_outcomes(self.event.payload)

    def entry(self, checkpoint: Checkpoint) -> Entry:
        proposal = self.action.chaincode_proposal_payload
        invocation = decode(proposal_pb2.ChaincodeProposalPayload, proposal).input
        _, *calls = decode(ChaincodeInvocationSpec, invocation).chaincode_spec.input.args
        batch = Batch(*proposer(self.proposal_header), tuple(calls))
        return Entry(str(checkpoint), batch, self.outcomes)


def _accesses(space: Any) -> Iterator[KeyAccess]:
    public = decode(KVRWSet, space.rwset)
    reads = [(read.key, _version(read)) for read in public.reads]
    writes = [(each.key, b"" if each.is_delete else each.value) for each in public.writes]
    unusual = {each.key for each in public.metadata_writes} | _repeated(writes)
    scans = bool(public.range_queries_info)
    yield KeyAccess(space.namespace, "", reads, dict(writes), unusual, scans)
    collections: dict[str, Any] = defaultdict(HashedRWSet)
    for each in space.collection_hashed_rwset:
        collections[each.collection_name].MergeFrom(decode(HashedRWSet, each.hashed_rwset))
    for name, private in collections.items():
        reads = [(read.key_hash, _version(read)) for read in private.hashed_reads]
        writes = [(each.key_hash, _value_hash(each)) for each in private.hashed_writes]
        unusual = {each.key_hash for each in private.metadata_writes} | _repeated(writes)
        yield KeyAccess(space.namespace, name, reads, dict(writes), unusual, scans=False)


def _version(read: Any) -> Version | None:
    return (read.version.block_num, read.version.tx_num) if read.HasField("version") else None


def _value_hash(write: Any) -> bytes:
    return b"" if write.is_delete or write.value_hash == _EMPTY_HASH else write.value_hash


def _repeated(writes: list[tuple[Any, bytes]]) -> set[Key]:
    if len(dict(writes)) == len(writes):
        return set()
    return {key for key, count in Counter(key for key, _ in writes).items() if count > 1}


def marks(block: Any) -> Iterator[tuple[bytes, bool]]:
    """Each envelope of a Fabric block, and whether the peer found it valid."""
    verdicts = block.metadata.metadata[common.TRANSACTIONS_FILTER]
    for envelope, verdict in zip(block.data.data, verdicts, strict=True):
        yield envelope, verdict == transaction_pb2.VALID


def batches(block: Any) -> list[tuple[Checkpoint, Transaction]]:
    """The batches of a Fabric block that took effect."""
    valid = (Transaction(decode(common.Envelope, raw)) for raw, good in marks(block) if good)
    return batches_among(block.header.number, valid)


def batches_among(block: int, valid: Iterable[Transaction]) -> list[tuple[Checkpoint, Transaction]]:
    found = [transaction for transaction in valid if transaction.is_batch]
    return list(zip(Checkpoint.behind_each(block, len(found)), found, strict=True))
