"""The admin app's HTTP API. `openapi` describes it, and docs/http.md explains it."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from flask import Blueprint, Response, abort, request
from msgspec import Raw

from pocl_admin.access import Access
from pocl_admin.context import AdminContext
from pocl_admin.openapi import describe
from pocl_admin.relay import Relay
from pocl_admin.store import Store
from pocl_admin.watch import Watch
from pocl_chaincode.calls import MAX_BATCH_BYTES
from pocl_chaincode.functions import Query
from pocl_chaincode.records import Member, Role
from pocl_ledger.artifacts import check_digest
from pocl_ledger.client import credentials, wire
from pocl_ledger.client.credentials import Signer
from pocl_ledger.errors import BadArtifact, Forbidden, LedgerError
from pocl_ledger.files import read_pieces
from pocl_service.app import (
    Allowance,
    read_body,
    read_query,
    reply,
    reply_with_file,
    requested_host,
    trust_caller,
)
from pocl_service.configs import Limits
from pocl_service.memory import return_freed_memory
from pocl_service.server import MAX_THREADS

log = logging.getLogger(__name__)

T = TypeVar("T")

PAGE_BYTES = 8 << 20
RETRY_SECONDS = 1
DAY = 86_400


class Api:
    """One method for each route. Each checks who asks before it does anything."""

    def __init__(
        self,
        admin: AdminContext,
        store: Store,
        access: Access,
        relay: Relay,
        watch: Watch,
        limits: Limits,
    ) -> None:
        self._admin = admin
        self._ledger = admin.ledger
        self._store = store
        self._access = access
        self._relay = relay
        self._watch = watch
        self._limits = limits
        self._requests = Allowance(limits.requests_per_second, 1, "requests")
        self._newcomers = Allowance(limits.newcomers_per_minute, 60, "calls by outsiders")
        self._daily = Allowance(limits.newcomers_per_day, DAY, "calls by outsiders")
        self._all_daily = Allowance(10 * limits.newcomers_per_day, DAY, "calls by all outsiders")
        self._uploads = Allowance(limits.upload_bytes_per_hour, 3600, "bytes of uploads")
        # Those who wait must leave threads for those who have something to say.
        self._waiting_room = threading.BoundedSemaphore(MAX_THREADS * 3 // 4)
        return_freed_memory()

    def blueprint(self) -> Blueprint:
        api = Blueprint("api", __name__)
        api.get("/health")(self.health)
        api.get("/openapi.json")(self.openapi)
        api.post("/v1/calls")(self.calls)
        api.post("/v1/state")(self.state)
        api.get("/v1/checkpoint")(self.checkpoint)
        api.get("/v1/events")(self.events)
        api.get("/v1/turn")(self.turn)
        api.get("/v1/batches")(self.batches)
        api.get("/v1/fabric-blocks")(self.fabric_blocks)
        api.get("/v1/artifacts/<digest>")(self.download)
        api.put("/v1/artifacts/<digest>")(self.upload)
        api.after_request(self._label)
        return api

    def health(self) -> Response:
        self._watch.now()
        about = self._admin.governor.network, self._admin.organisation, self._ledger.kind()
        return reply(wire.Health(wire.KEYLESS if self._admin.governor_key.lacks else "ok", *about))

    def openapi(self) -> Response:
        return reply(describe())

    def calls(self) -> Response:
        self._requests.spend(("calls", request.remote_addr))
        calls = read_body(wire.Calls, wire.MAX_VALUES).calls
        if sum(map(len, calls)) > MAX_BATCH_BYTES:
            abort(400, f"the calls of one request may have {MAX_BATCH_BYTES} bytes")
        outcomes = self._relay.send(calls, self._charge_outsiders)
        statuses = {outcome.status for outcome in outcomes}
        if statuses == {"busy"}:
            response = reply(wire.Problem(outcomes[0].note, tuple(outcomes)), 429)
        elif statuses == {"invalid"}:
            response = reply(wire.Problem(outcomes[0].note, tuple(outcomes)), 400)
        else:
            response = reply(wire.Outcomes(tuple(outcomes)))
        if "busy" in statuses:
            response.headers["Retry-After"] = str(RETRY_SECONDS)
        return response

    def state(self) -> Response:
        signer = self._authenticate(request.get_data())
        query = read_body(wire.Query, wire.MAX_VALUES)
        self._access.check_query(signer, query)
        if self._access.is_known(signer):
            trust_caller()
        if query.after is None:
            values = self._ledger.read(query.keys, query.prefixes)
        else:
            values = self._ledger.read_page(Query(query.keys, query.prefixes, query.after))
        return reply({key: Raw(value) for key, value in values.items()})

    def checkpoint(self) -> Response:
        self._insider()
        return reply(wire.Checkpoint(self._ledger.checkpoint()))

    def events(self) -> Response:
        self._insider()
        poll = read_query(wire.Poll)
        with self._waiting():
            return reply(wire.Events(self._ledger.events(poll.after, poll.timeout)))

    def turn(self) -> Response:
        name = self._insider().name
        poll = read_query(wire.Poll)
        with self._waiting():
            snapshot = self._watch.wait(lambda now: now.mark(name) != poll.after, poll.timeout)
        return reply(wire.Turn(snapshot.mark(name)))

    def batches(self) -> Response:
        self._insider()
        entries = self._ledger.walk(read_query(wire.After).after)
        page = _page(entries, lambda entry: sum(len(call) + 200 for call in entry.batch.calls))
        return reply(wire.Entries(*page))

    def fabric_blocks(self) -> Response:
        self._insider()
        start = read_query(wire.Start).start
        blocks = (block.SerializeToString() for block in self._ledger.blocks(start))
        return reply(wire.FabricBlocks(*_page(blocks, len)))

    def download(self, digest: str) -> Response:
        member = self._insider()
        _check_digest(digest)
        warrant = request.headers.get(wire.WARRANT)
        if wire.BETWEEN_ADMINS in request.headers:
            self._access.check_download(self._principal(member, warrant, digest), digest)
            file = self._store.open_own(digest)
        else:
            self._access.check_download(member, digest)
            file = self._store.open(digest, warrant)
        log.info("served artifact %s to %s", digest[:12], member.name)
        return reply_with_file(file)

    def upload(self, digest: str) -> Response:
        sender = self._insider()
        _check_digest(digest)
        passed_on = request.headers.get(wire.STORED_FOR)
        member = self._access.check_upload(self._owner(sender, passed_on) if passed_on else sender)
        request.max_content_length = self._limits.artifact_bytes
        body, size = request.stream, request.content_length or 0
        # Even a tiny file takes a block of the disk.
        self._uploads.spend((sender.name, member.name), max(size, 4096))
        try:
            self._store.own.receive(digest, read_pieces(body))
        except BadArtifact as error:
            abort(400, str(error))
        receipts = (self._store.sign if passed_on else self._store.spread)(digest, member.name)
        log.info("stored artifact %s of %d bytes for %s", digest[:12], size, member.name)
        return reply(wire.Stored(tuple(sorted(receipts)), receipts))

    def _charge_outsiders(self, calls: int) -> None:
        self._newcomers.spend(request.remote_addr, calls)
        self._daily.spend(request.remote_addr, calls)
        self._all_daily.spend(None, calls)

    def _owner(self, governor: Member, name: str) -> Member | None:
        """The member whose upload another organisation's admin app passes on."""
        if governor.role != Role.GOVERNOR:
            raise Forbidden("only an organisation's governor may pass on an upload")
        return self._access.members([name[:64]]).get(name)

    def _authenticate(self, body: bytes = b"") -> Signer:
        query = request.query_string.decode("latin-1")
        target = f"{request.path}?{query}" if query else request.path
        signer = credentials.verify(
            request.headers.get("Authorization"),
            self._admin.governor.network,
            credentials.request_statement(requested_host(), request.method, target, body),
        )
        # Keys cost nothing to make, so outsiders share their address's allowance.
        self._requests.spend(signer if self._access.is_known(signer) else request.remote_addr)
        return signer

    def _insider(self) -> Member:
        member = self._access.insider(self._authenticate())
        trust_caller()
        return member

    def _principal(self, governor: Member, warrant: str | None, digest: str) -> Member:
        """The member for whom another organisation's admin app asks."""
        if warrant is None:
            return governor
        if governor.role != Role.GOVERNOR or governor.organisation is None:
            raise Forbidden("only an organisation's governor may present a warrant")
        statement = credentials.warrant_statement(governor.organisation, digest)
        network = self._admin.governor.network
        return self._access.insider(credentials.verify(warrant, network, statement))

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if not self._waiting_room.acquire(blocking=False):
            abort(503, "too many wait at this admin app: turn to another")
        try:
            yield
        finally:
            self._waiting_room.release()

    def _label(self, response: Response) -> Response:
        response.headers[wire.ORGANISATION] = self._admin.organisation
        return response


def _check_digest(digest: str) -> None:
    try:
        check_digest(digest)
    except BadArtifact as error:
        abort(400, str(error))


def _page(items: Iterable[T], size: Callable[[T], int]) -> tuple[list[T], bool]:
    """The first items, and whether there may be more. A fault ends the page before it."""
    page: list[T] = []
    room = PAGE_BYTES
    try:
        for item in items:
            page.append(item)
            room -= size(item) + 100
            if room <= 0:
                return page, True
    except LedgerError:
        if not page:
            raise
        return page, True
    return page, False
