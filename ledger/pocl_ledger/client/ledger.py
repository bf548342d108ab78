"""The ledger through admin apps, turning to another organisation's when one fails."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from fabric_protos.common.common_pb2 import Block
from google.protobuf.message import DecodeError
from msgspec import Raw

from pocl_chaincode.encoding import encode
from pocl_chaincode.functions import Query
from pocl_chaincode.records import Outcome
from pocl_chaincode.tables import OUTCOME
from pocl_ledger.client import wire
from pocl_ledger.client.artifacts import HttpArtifacts
from pocl_ledger.client.endpoint import Endpoint, NoneTaken
from pocl_ledger.client.failover import Admins
from pocl_ledger.errors import BadEvidence, Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Entry, Event, Ledger, LedgerKind

T = TypeVar("T")


class HttpLedger(Ledger):
    """A client of admin apps. Calls are already signed, and it signs all else with one of `keys`.

    An outage of every admin app that is shorter than `patience` seconds only delays a caller.
    """

    def __init__(
        self,
        urls: Sequence[str],
        keys: Iterable[Identity] = (),
        *,
        ca: Path | None = None,
        patience: float = 1,
    ) -> None:
        self._admins = Admins(urls, keys, ca, patience)
        self.artifacts = HttpArtifacts(self._admins)
        self._written: tuple[Endpoint, str] | None = None
        """Where the latest call with a final outcome went, and the key of that outcome."""

    def health(self) -> wire.Health:
        return self._admins.ask_any(lambda endpoint: endpoint.ask(wire.Health, "GET", "/health"))

    def kind(self) -> LedgerKind:
        return self.health().ledger

    def commit(self, calls: Sequence[bytes]) -> list[Outcome]:
        """The admin app packs the calls with others', and tries again after a conflict."""
        body = encode(wire.Calls(tuple(calls)))

        def post(endpoint: Endpoint) -> list[Outcome]:
            try:
                outcomes = endpoint.ask(wire.Outcomes, "POST", "/v1/calls", body=body).outcomes
            except NoneTaken as error:
                outcomes = error.outcomes
            if len(outcomes) != len(calls):
                raise Unavailable(f"{endpoint.url} did not answer every call")
            kept = (each for each in reversed(outcomes) if each.status in ("accepted", "refused"))
            if last := next(kept, None):
                self._written = endpoint, OUTCOME.key(last.id)
            return list(outcomes)

        return self._admins.ask_any(post)

    def read_page(self, query: Query) -> dict[str, bytes]:
        def ask(endpoint: Endpoint, query: Query) -> dict[str, Raw]:
            body = encode(wire.Query(query.keys, query.prefixes, query.after))
            post = partial(endpoint.ask, dict[str, Raw], "POST", "/v1/state", body=body)
            return self._admins.with_key(post)

        def attempt(endpoint: Endpoint) -> dict[str, bytes]:
            written = self._written
            if written and written[0] is not endpoint:
                if not ask(endpoint, Query((written[1],), ())):
                    raise Unavailable(f"{endpoint.url} has not yet seen the latest call")
                if self._written is written:
                    self._written = endpoint, written[1]
            return {key: bytes(value) for key, value in ask(endpoint, query).items()}

        return self._admins.ask_any(attempt)

    def checkpoint(self) -> str:
        return self._get(wire.Checkpoint, "checkpoint").checkpoint

    def events(self, after: str, timeout: float) -> list[Event]:
        until = time.monotonic() + timeout
        while True:
            wait = round(max(0, min(until - time.monotonic(), wire.MAX_WAIT_SECONDS)), 3)
            events = self._get(wire.Events, "events", after=after, timeout=wait).events
            if events or wait < wire.MAX_WAIT_SECONDS:
                return events

    def await_turn(self, mark: str, timeout: float) -> str:
        """Wait until there may be something new for this member to do. Transfers never wake it.

        Pass the answer as `mark` next time, and "" the first time.
        """
        return self._get(wire.Turn, "turn", after=mark, timeout=timeout).mark

    def walk(self, after: str = "") -> Iterator[Entry]:
        while True:
            page = self._get(wire.Entries, "batches", after=after)
            yield from page.entries
            if not (page.more and page.entries):
                return
            after = page.entries[-1].checkpoint

    def blocks(self, start: int = 0) -> Iterator[Any]:
        while True:
            page = self._get(wire.FabricBlocks, "fabric-blocks", start=start)
            for raw in page.blocks:
                try:
                    yield Block.FromString(raw)
                except DecodeError:
                    raise BadEvidence(f"Fabric block {start} is malformed") from None
                start += 1
            if not (page.more and page.blocks):
                return

    def close(self) -> None:
        self._admins.close()

    def _get(self, kind: type[T], path: str, **query: Any) -> T:
        target = f"/v1/{path}?{urlencode(query)}".removesuffix("?")
        wait = query.get("timeout", 0)
        return self._admins.ask_signed(
            lambda endpoint, key: endpoint.ask(kind, "GET", target, key, wait=wait)
        )
