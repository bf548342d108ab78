"""The requests that we make of a peer. Each method is one attempt."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import grpc
from fabric_protos.common import common_pb2 as common
from fabric_protos.common.ledger_pb2 import BlockchainInfo
from fabric_protos.gateway import gateway_pb2 as wire
from fabric_protos.gateway.gateway_pb2 import ErrorDetail
from fabric_protos.gateway.gateway_pb2_grpc import GatewayStub
from fabric_protos.orderer.ab_pb2 import SeekInfo, SeekPosition, SeekSpecified
from fabric_protos.peer import chaincode_pb2, proposal_pb2
from fabric_protos.peer.events_pb2_grpc import DeliverStub
from fabric_protos.peer.peer_pb2_grpc import EndorserStub
from fabric_protos.peer.transaction_pb2 import TxValidationCode
from grpc_status import rpc_status

from pocl_chaincode.functions import REFUSED
from pocl_ledger.errors import Conflict, LedgerError, Unavailable
from pocl_ledger.fabric.client import CHANNEL, Client

_SECONDS = 30
_NEVER = 2**64 - 1


class Gateway:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._connection = client.connect()
        self._closed = False
        self._gateway = GatewayStub(self._connection)
        self._deliver = DeliverStub(self._connection)
        self._endorser = EndorserStub(self._connection)

    def close(self) -> None:
        self._closed = True
        self._connection.close()

    def evaluate(self, chaincode: str, arguments: Sequence[bytes], organisation: str = "") -> bytes:
        """Ask our own organisation's peer unless another is named, which may be behind it."""
        transaction, proposal = self._propose(CHANNEL, chaincode, arguments)
        request = wire.EvaluateRequest(
            transaction_id=transaction,
            channel_id=CHANNEL,
            proposed_transaction=proposal,
            target_organizations=[organisation or self.client.organisation],
        )
        answer: bytes = self._call("read", self._gateway.Evaluate, request).result.payload
        return answer

    def administer(self, chaincode: str, arguments: Sequence[bytes]) -> bytes:
        """Ask the peer for something outside any channel, such as to join one."""
        _, proposal = self._propose("", chaincode, arguments)
        response = self._call("administer", self._endorser.ProcessProposal, proposal).response
        if response.status != common.SUCCESS:
            raise LedgerError(f"the peer at {self.client.peer} says: {response.message}")
        answer: bytes = response.payload
        return answer

    def endorse(
        self, chaincode: str, arguments: Sequence[bytes], organisations: Sequence[str] = ()
    ) -> tuple[str, Any]:
        """A transaction's id and its signed envelope. With no organisations, the peer chooses."""
        transaction, proposal = self._propose(CHANNEL, chaincode, arguments)
        request = wire.EndorseRequest(
            transaction_id=transaction,
            channel_id=CHANNEL,
            proposed_transaction=proposal,
            endorsing_organizations=organisations,
        )
        envelope = self._call("endorse", self._gateway.Endorse, request).prepared_transaction
        envelope.signature = self.client.sign(envelope.payload)
        return transaction, envelope

    def submit(self, transaction: str, envelope: Any) -> None:
        request = wire.SubmitRequest(
            transaction_id=transaction, channel_id=CHANNEL, prepared_transaction=envelope
        )
        self._call("submit", self._gateway.Submit, request)

    def status(self, transaction: str, timeout: float = _SECONDS) -> tuple[str, int]:
        """Wait until the peer's state reflects a transaction. Gives its verdict and its block."""
        request = wire.CommitStatusRequest(
            transaction_id=transaction, channel_id=CHANNEL, identity=self.client.identity
        ).SerializeToString()
        signature = self.client.sign(request)
        signed = wire.SignedCommitStatusRequest(request=request, signature=signature)
        reply = self._call("await a commit", self._gateway.CommitStatus, signed, timeout)
        return TxValidationCode.Name(reply.result), reply.block_number

    def height(self, organisation: str = "") -> int:
        """How many Fabric blocks the peer's state reflects."""
        info = self.evaluate("qscc", [b"GetChainInfo", CHANNEL.encode()], organisation)
        return int(BlockchainInfo.FromString(info).height)

    def blocks(self, start: int, stop: int | None) -> Iterator[Any]:
        """The Fabric blocks from `start` up to, but without, `stop`. With None, as they come."""
        seek = SeekInfo(
            start=_position(start),
            stop=_position(stop - 1 if stop else _NEVER),
            behavior=SeekInfo.FAIL_IF_NOT_READY if stop else SeekInfo.BLOCK_UNTIL_READY,
        )
        _, header = self.client.header(common.DELIVER_SEEK_INFO, CHANNEL)
        payload = common.Payload(header=header, data=seek.SerializeToString()).SerializeToString()
        request = common.Envelope(payload=payload, signature=self.client.sign(payload))
        for reply in self._stream("fetch Fabric blocks", self._deliver.Deliver, iter([request])):
            if reply.HasField("block"):
                yield reply.block
            elif reply.status != common.SUCCESS:
                status = common.Status.Name(reply.status)
                raise Unavailable(f"the peer at {self.client.peer} gave no blocks: {status}")

    def _propose(self, channel: str, chaincode: str, arguments: Sequence[bytes]) -> tuple[str, Any]:
        name = chaincode_pb2.ChaincodeID(name=chaincode)
        extension = proposal_pb2.ChaincodeHeaderExtension(chaincode_id=name).SerializeToString()
        transaction, header = self.client.header(common.ENDORSER_TRANSACTION, channel, extension)
        invocation = chaincode_pb2.ChaincodeInvocationSpec(
            chaincode_spec={"chaincode_id": name, "input": {"args": arguments}}
        )
        payload = proposal_pb2.ChaincodeProposalPayload(input=invocation.SerializeToString())
        proposal = proposal_pb2.Proposal(
            header=header.SerializeToString(), payload=payload.SerializeToString()
        ).SerializeToString()
        return transaction, proposal_pb2.SignedProposal(
            proposal_bytes=proposal, signature=self.client.sign(proposal)
        )

    def _call(self, action: str, method: Any, request: Any, timeout: float = _SECONDS) -> Any:
        with self._translated(action):
            return method(request, timeout=timeout)

    def _stream(self, action: str, method: Any, request: Any) -> Iterator[Any]:
        with self._translated(action):
            replies = method(request)
            try:
                yield from replies
            finally:
                replies.cancel()

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        """Raise a gRPC error as one of ours, with each peer's reason."""
        try:
            yield
        except grpc.RpcError as error:
            reasons = _reasons(error)
            message = f"cannot {action} through the peer at {self.client.peer}: {reasons}"
            if f"chaincode response {REFUSED}," in reasons:
                raise LedgerError(message) from None
            # Endorsers differ when one has yet to commit a Fabric block that the other has.
            if "ProposalResponsePayloads do not match" in reasons:
                raise Conflict(message) from None
            raise Unavailable(message) from None
        except ValueError:
            if self._closed:
                raise LedgerError("the connection to the peer has been closed") from None
            raise


def _reasons(error: Any) -> str:
    status = rpc_status.from_call(error)
    details = [ErrorDetail.FromString(packed.value) for packed in status.details] if status else []
    each = [f"{detail.msp_id} at {detail.address}: {detail.message}" for detail in details]
    return "; ".join(each) or str(error.details())


def _position(block: int) -> Any:
    return SeekPosition(specified=SeekSpecified(number=block))
