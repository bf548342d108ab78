"""Fabric's protocol between a peer and a chaincode that runs as a service."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from fabric_protos.common.common_pb2 import ChannelHeader, Header, SignatureHeader
from fabric_protos.ledger.queryresult.kv_query_result_pb2 import KV
from fabric_protos.msp.identities_pb2 import SerializedIdentity
from fabric_protos.peer import chaincode_shim_pb2 as wire
from fabric_protos.peer.chaincode_event_pb2 import ChaincodeEvent
from fabric_protos.peer.chaincode_pb2 import ChaincodeAdditionalParams, ChaincodeID, ChaincodeInput
from fabric_protos.peer.chaincode_shim_pb2 import ChaincodeMessage as Message
from fabric_protos.peer.chaincode_shim_pb2_grpc import add_ChaincodeServicer_to_server
from fabric_protos.peer.proposal_pb2 import Proposal
from fabric_protos.peer.proposal_response_pb2 import Response

from pocl_chaincode.functions import MAX_MESSAGE_BYTES, REFUSED
from pocl_chaincode.state import Refused
from pocl_chaincode.words import Why

log = logging.getLogger(__name__)

_PEER_SECONDS = 30
_MAX_REASON = 500
"""A reason travels in a gRPC trailer, which loses a long one whole."""


class Failed(Exception):
    """The transaction cannot be endorsed now, through no fault of its calls."""


def proposer(header: Any) -> tuple[int, str]:
    """A transaction's time in milliseconds, and the organisation of whoever made it."""
    creator = SignatureHeader.FromString(header.signature_header).creator
    time = ChannelHeader.FromString(header.channel_header).timestamp.ToMilliseconds()
    return time, SerializedIdentity.FromString(creator).mspid


def _check_plain(header: Any) -> None:
    """Endorsers sign the two headers joined, so spare bytes could later move from one to the other.

    A second time at the end of the first could so be seen here, and be off the record.
    """
    for kind, raw in (
        (ChannelHeader, header.channel_header),
        (SignatureHeader, header.signature_header),
    ):
        message = kind.FromString(raw)
        message.DiscardUnknownFields()
        if message.SerializeToString() != raw:
            raise Refused(Why.TEXT, text="the proposal's header is not in its plain encoding")


class Transaction:
    """One proposal. All that it reads comes from one moment's state, without its own writes."""

    def __init__(self, message: Any, send: Callable[[Any], None], limits: Any) -> None:
        self.arguments: list[bytes] = list(ChaincodeInput.FromString(message.payload).args)
        proposal = Proposal.FromString(message.proposal.proposal_bytes)
        header = Header.FromString(proposal.header)
        _check_plain(header)
        self.time, self.organisation = proposer(header)
        self.event: Any = None
        self.replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._address = {"txid": message.txid, "channel_id": message.channel_id}
        self._send = send
        self._limits = limits

    def fetch(self, keys: Sequence[str]) -> list[bytes | None]:
        values: list[bytes] = []
        for part in _parts(keys, self._limits.max_size_get_multiple_keys):
            reply = self._ask(Message.GET_STATE_MULTIPLE, wire.GetStateMultiple(keys=part))
            values += wire.GetStateMultipleResult.FromString(reply).values
        return [value or None for value in values]

    def scan(self, start: str, stop: str) -> Iterator[tuple[str, bytes]]:
        span = wire.GetStateByRange(startKey=start, endKey=stop)
        reply = self._ask(Message.GET_STATE_BY_RANGE, span)
        while True:
            page = wire.QueryResponse.FromString(reply)
            for result in page.results:
                row = KV.FromString(result.resultBytes)
                yield row.key, row.value
            if not page.has_more:
                return
            reply = self._ask(Message.QUERY_STATE_NEXT, wire.QueryStateNext(id=page.id))

    def store(self, writes: Mapping[str, bytes]) -> None:
        put = wire.WriteRecord.PUT_STATE
        records = [wire.WriteRecord(key=key, value=writes[key], type=put) for key in writes]
        for part in _parts(records, self._limits.max_size_write_batch):
            self._ask(Message.WRITE_BATCH_STATE, wire.WriteBatchState(rec=part))

    def emit(self, name: str, payload: bytes) -> None:
        """Fabric keeps one event for each transaction."""
        self.event = ChaincodeEvent(event_name=name, payload=payload)

    def _ask(self, kind: int, request: Any) -> bytes:
        self._send(Message(type=kind, payload=request.SerializeToString(), **self._address))
        try:
            reply = self.replies.get(timeout=_PEER_SECONDS)
        except queue.Empty:
            raise Failed(f"the peer did not answer within {_PEER_SECONDS} s") from None
        payload: bytes = reply.payload
        if reply.type != Message.RESPONSE:
            raise Failed(payload.decode(errors="replace"))
        return payload


Invoke = Callable[[Transaction], bytes]


def _parts(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    if not size:
        raise Failed("the peer must allow bulk reads and writes: see chaincode.runtimeParams")
    return (items[start : start + size] for start in range(0, len(items), size))


class _Stream:
    """One connection from a peer, on which many transactions run at once."""

    def __init__(self, invoke: Invoke) -> None:
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._invoke = invoke
        self._limits = ChaincodeAdditionalParams()
        self._running: dict[tuple[str, str], Transaction] = {}

    def listen(self, messages: Iterator[Any]) -> None:
        workers = ThreadPoolExecutor(32)
        try:
            for message in messages:
                if message.type in (Message.RESPONSE, Message.ERROR):
                    if waiting := self._running.get((message.channel_id, message.txid)):
                        waiting.replies.put(message)
                elif message.type in (Message.TRANSACTION, Message.INIT):
                    workers.submit(self._run, message)
                elif message.type == Message.READY:
                    self._limits = ChaincodeAdditionalParams.FromString(message.payload)
                    log.info("a peer connected")
                elif message.type == Message.KEEPALIVE:
                    self.outbox.put(message)
        except grpc.RpcError:
            log.info("the peer went away")
        finally:
            workers.shutdown(wait=False, cancel_futures=True)
            self.outbox.put(None)
            for waiting in list(self._running.values()):
                waiting.replies.put(Message(type=Message.ERROR, payload=b"the peer went away"))

    def _run(self, message: Any) -> None:
        place, event = (message.channel_id, message.txid), None
        try:
            transaction = Transaction(message, self.outbox.put, self._limits)
            self._running[place] = transaction
            response = Response(status=200, payload=self._invoke(transaction))
            event = transaction.event
        except (Refused, Failed) as error:
            log.warning("transaction %s: %s", message.txid, error)
            status = REFUSED if isinstance(error, Refused) else 503
            response = Response(status=status, message=str(error)[:_MAX_REASON])
        except Exception as error:
            log.exception("transaction %s", message.txid)
            # The same calls would crash it again, so the sender must not take this for an outage.
            response = Response(status=REFUSED, message=repr(error)[:_MAX_REASON])
        self._running.pop(place, None)
        self.outbox.put(
            Message(
                type=Message.COMPLETED,
                payload=response.SerializeToString(),
                chaincode_event=event,
                channel_id=message.channel_id,
                txid=message.txid,
            )
        )


class _Service:
    def __init__(self, invoke: Invoke, package: str) -> None:
        self._invoke = invoke
        self._package = ChaincodeID(name=package).SerializeToString()

    def Connect(self, messages: Iterator[Any], context: Any) -> Iterator[Any]:
        stream = _Stream(self._invoke)
        threading.Thread(target=stream.listen, args=(messages,), daemon=True).start()
        yield Message(type=Message.REGISTER, payload=self._package)
        yield from iter(stream.outbox.get, None)


def start_server(
    invoke: Invoke, package: str, address: str, *, key: bytes, certificate: bytes, authority: bytes
) -> Any:
    """Offer `invoke` to peers whose TLS certificate the authority issued."""
    options = {
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
        # Otherwise a second server on the same port starts, and takes half of the connections.
        "grpc.so_reuseport": 0,
        # Otherwise the pings of an idle peer count as abuse, and cost it the connection.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
        # A peer whose host died must not hold one of the threads for ever.
        "grpc.keepalive_time_ms": 300_000,
    }
    server = grpc.server(ThreadPoolExecutor(16), options=list(options.items()))
    add_ChaincodeServicer_to_server(_Service(invoke, package), server)
    server.add_secure_port(
        address,
        grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True),
    )
    server.start()
    return server
