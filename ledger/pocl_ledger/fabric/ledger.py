"""The ledger as one organisation's Fabric peer serves it."""

import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pocl_chaincode import functions
from pocl_chaincode.encoding import encode
from pocl_chaincode.records import Outcome
from pocl_ledger.errors import Conflict, OutcomeUnknown, Unavailable
from pocl_ledger.fabric.checkpoint import Checkpoint
from pocl_ledger.fabric.client import CHAINCODE, Client
from pocl_ledger.fabric.feed import Feed, weight
from pocl_ledger.fabric.gateway import Gateway
from pocl_ledger.fabric.transaction import Transaction, batches
from pocl_ledger.ledger import Entry, Event, Ledger, LedgerKind
from pocl_ledger.retrying import patiently

_COMMIT_SECONDS = 15
"""An orderer that dies takes its waiting transactions with it, and tells nobody."""

_COSTLY_CALLS = 100
"""From this size on, it pays to ask first whether a lagging endorser would spoil the work."""

_until_level = patiently(0.5)

_CONFLICTS = ("MVCC_READ_CONFLICT", "PHANTOM_READ_CONFLICT")


class FabricLedger(Ledger):
    """`folder` is a client's, as `pocl network` writes it. Nothing connects until it is used.

    An outage shorter than `patience` seconds only delays a caller. Events of about
    `kept_outcomes` calls are served from memory, and older ones from the peer's blocks.
    """

    def __init__(self, folder: Path, *, patience: float = 3, kept_outcomes: int = 50_000) -> None:
        self.gateway = Gateway(Client(folder))
        self._patience = patience
        self._patiently = patiently(patience)
        self._kept_outcomes = kept_outcomes
        self._endorsers: tuple[str, ...] = ()
        self._reflected = 0
        self._feed: Feed | None = None
        self._lock = threading.Lock()

    def kind(self) -> LedgerKind:
        return "fabric"

    def commit(self, calls: Sequence[bytes]) -> list[Outcome]:
        name, transaction = self._patiently(self._endorse, calls)
        try:
            self._patiently(self.gateway.submit, name, transaction.envelope)
            verdict = patiently(_COMMIT_SECONDS)(self._await, name)
        except Unavailable as error:
            raise OutcomeUnknown(f"transaction {name} may yet take effect: {error}") from None
        if verdict in _CONFLICTS:
            raise Conflict(f"transaction {name} lost a race with another ({verdict})")
        if verdict != "VALID":
            self._endorsers = ()
            raise Unavailable(f"the peer found transaction {name} invalid ({verdict})")
        return list(transaction.outcomes)

    def read_page(self, query: functions.Query) -> dict[str, bytes]:
        # A peer sends a block's events before its state reflects them.
        block, transaction = self._feed.latest if self._feed else (0, "")
        if block > self._reflected:
            self._patiently(self._await, transaction)
        arguments = [functions.READ, encode(query)]
        return functions.decode_answer(self._patiently(self.gateway.evaluate, CHAINCODE, arguments))

    def checkpoint(self) -> str:
        return str(Checkpoint(self.height()))

    def events(self, after: str, timeout: float) -> list[Event]:
        deadline = time.monotonic() + timeout
        place = Checkpoint.parse(after)
        feed = self._follow()
        while (events := feed.wait(place, deadline)) is None:
            floor = feed.floor
            if events := self._past_events(place):
                break
            place = floor
        return events

    def walk(self, after: str = "") -> Iterator[Entry]:
        for place, transaction in self._batches(Checkpoint.parse(after)):
            yield transaction.entry(place)

    def close(self) -> None:
        self.gateway.close()
        with self._lock:
            if self._feed:
                self._feed.close()

    def height(self) -> int:
        """How many Fabric blocks there are."""
        return self._patiently(self.gateway.height)

    def blocks(self, start: int = 0) -> Iterator[Any]:
        stop = self.height()
        while start < stop:
            first = start
            try:
                for block in self.gateway.blocks(start, stop):
                    yield block
                    start += 1
            except Unavailable:
                if start == first:
                    raise
                self.height()  # Waits for the peer to come back.

    def probe(self) -> None:
        """Raise `Unavailable` unless enough organisations would endorse. Writes nothing."""
        self._patiently(self._endorse, ())

    def _endorse(self, calls: Sequence[bytes]) -> tuple[str, Transaction]:
        # Left to choose, the peer endorses first and asks the others afterwards. Naming those who
        # endorsed last time lets them all work at once.
        try:
            if len(calls) >= _COSTLY_CALLS:
                _until_level(self._check_level)
            arguments = [functions.WRITE, *calls]
            name, envelope = self.gateway.endorse(CHAINCODE, arguments, self._endorsers)
        except Unavailable:
            self._endorsers = ()
            raise
        transaction = Transaction(envelope)
        self._endorsers = transaction.endorsers
        return name, transaction

    def _check_level(self) -> None:
        for organisation in set(self._endorsers) - {self.gateway.client.organisation}:
            if self.gateway.height(organisation) <= self._reflected:
                raise Conflict(f"the peer of {organisation} is behind ours")

    def _await(self, transaction: str) -> str:
        verdict, block = self.gateway.status(transaction, _COMMIT_SECONDS)
        self._reflected = max(self._reflected, block)
        return verdict

    def _follow(self) -> Feed:
        if self._feed:
            return self._feed
        start = self.height()
        with self._lock:
            if not self._feed:
                self._feed = Feed(self.gateway, start, self._kept_outcomes, self._patience)
            return self._feed

    def _batches(self, after: Checkpoint) -> Iterator[tuple[Checkpoint, Transaction]]:
        for block in self.blocks(after.block):
            yield from (batch for batch in batches(block) if batch[0] > after)

    def _past_events(self, after: Checkpoint) -> list[Event]:
        events: list[Event] = []
        room = self._kept_outcomes
        for place, transaction in self._batches(after):
            events.append(Event(str(place), transaction.outcomes))
            room -= weight(events[-1])
            if room <= 0:
                break
        return events
