"""A Fabric transaction, taken out of its many envelopes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fabric_protos.common import common_pb2 as common
from fabric_protos.ledger.rwset.kvrwset.kv_rwset_pb2 import KVRWSet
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
from pocl_ledger.ledger import Entry


class Transaction:
    """Each layer is decoded when it is first asked for."""

    def __init__(self, envelope: Any) -> None:
        self.envelope = envelope
        self.payload = common.Payload.FromString(envelope.payload)
        self.header = common.ChannelHeader.FromString(self.payload.header.channel_header)

    @cached_property
    def action(self) -> Any:
        """The proposal, the endorsers' response to it, and their signatures."""
        actions = transaction_pb2.Transaction.FromString(self.payload.data).actions
        return transaction_pb2.ChaincodeActionPayload.FromString(actions[0].payload)

    @cached_property
    def response(self) -> Any:
        return ProposalResponsePayload.FromString(self.action.action.proposal_response_payload)

    @cached_property
    def effect(self) -> Any:
        return proposal_pb2.ChaincodeAction.FromString(self.response.extension)

    @cached_property
    def event(self) -> Any:
        return ChaincodeEvent.FromString(self.effect.events)

    @cached_property
    def accesses(self) -> dict[str, Any]:
        """What it read and wrote, for each chaincode."""
        spaces = TxReadWriteSet.FromString(self.effect.results).ns_rwset
        return {space.namespace: KVRWSet.FromString(space.rwset) for space in spaces}

    @property
    def is_batch(self) -> bool:
        """Whether it ran the contracts, unlike a change to the channel or a submitted read."""
        return bool(
            self.header.type == common.ENDORSER_TRANSACTION
            and self.event.chaincode_id == CHAINCODE
            and self.event.event_name == EVENT
        )

    @property
    def endorsers(self) -> tuple[str, ...]:
        endorsements = self.action.action.endorsements
        return tuple(SerializedIdentity.FromString(each.endorser).mspid for each in endorsements)

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return decode_outcomes(self.event.payload)

    def entry(self, checkpoint: Checkpoint) -> Entry:
        proposal = self.action.chaincode_proposal_payload
        invocation = proposal_pb2.ChaincodeProposalPayload.FromString(proposal).input
        _, *calls = ChaincodeInvocationSpec.FromString(invocation).chaincode_spec.input.args
        batch = Batch(*proposer(self.payload.header), tuple(calls))
        return Entry(str(checkpoint), batch, self.outcomes)


def marks(block: Any) -> Iterator[tuple[bytes, bool]]:
    """Each envelope of a Fabric block, and whether the peer found it valid."""
    verdicts = block.metadata.metadata[common.TRANSACTIONS_FILTER]
    for envelope, verdict in zip(block.data.data, verdicts, strict=True):
        yield envelope, verdict == transaction_pb2.VALID


def batches(block: Any) -> list[tuple[Checkpoint, Transaction]]:
    """The batches of a Fabric block that took effect."""
    valid = (Transaction(common.Envelope.FromString(raw)) for raw, good in marks(block) if good)
    found = [transaction for transaction in valid if transaction.is_batch]
    return list(zip(Checkpoint.behind_each(block.header.number, len(found)), found, strict=True))
