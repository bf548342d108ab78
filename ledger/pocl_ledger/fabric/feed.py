"""One stream of events from the peer, shared by all who wait for them."""

import itertools
import threading
import time
from collections import deque

from pocl_ledger.errors import LedgerError, Unavailable
from pocl_ledger.fabric.checkpoint import Checkpoint
from pocl_ledger.fabric.gateway import Gateway
from pocl_ledger.fabric.transaction import Transaction, batches
from pocl_ledger.ledger import Event

_RETRY_SECONDS = 0.1


def weight(event: Event) -> int:
    """Roughly the memory that an event takes, counted in outcomes."""
    return 10 + len(event.outcomes)


class Feed:
    """Keeps the latest events, from the Fabric block `start` on."""

    def __init__(self, gateway: Gateway, start: int, capacity: int, patience: float) -> None:
        self.floor = Checkpoint(start)
        """Every event after this one is still kept."""
        self.latest = (0, "")
        """The Fabric block and the transaction of the latest event."""
        self._gateway = gateway
        self._capacity = capacity
        self._patience = patience
        self._next = start
        self._kept: deque[tuple[Checkpoint, Event]] = deque()
        self._weight = 0
        self._outage: tuple[float, str] | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="fabric-events", daemon=True)
        self._thread.start()

    def wait(self, after: Checkpoint, deadline: float) -> list[Event] | None:
        """The events after a checkpoint, or None if they are no longer kept."""
        with self._changed:
            while after >= self.floor:
                newer = itertools.takewhile(lambda kept: kept[0] > after, reversed(self._kept))
                if events := [event for _, event in newer]:
                    return events[::-1]
                now = time.monotonic()
                # Silence would keep a listener from turning to another organisation.
                if self._outage and now - self._outage[0] >= self._patience:
                    raise Unavailable(self._outage[1])
                if now >= deadline or self._closed.is_set():
                    return []
                self._changed.wait(deadline - now)
        return None

    def close(self) -> None:
        """Call this once the gateway is closed, which ends the stream."""
        self._closed.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join()

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                # A stream says nothing until it has an event, so ask whether the peer is there.
                self._gateway.height()
                self._outage = None
                # The peer's own stream of events also has those that one organisation made up.
                for block in self._gateway.blocks(self._next, None):
                    if found := batches(block):
                        self._keep(block.header.number, found)
            except LedgerError as error:
                with self._changed:
                    since = self._outage[0] if self._outage else time.monotonic()
                    self._outage = since, str(error)
                    self._changed.notify_all()
            self._closed.wait(_RETRY_SECONDS)

    def _keep(self, block: int, found: list[tuple[Checkpoint, Transaction]]) -> None:
        events = {place: Event(str(place), batch.outcomes) for place, batch in found}
        with self._changed:
            self._kept.extend(events.items())
            self._weight += sum(map(weight, events.values()))
            while self._weight > self._capacity:
                self.floor, dropped = self._kept.popleft()
                self._weight -= weight(dropped)
            self._next = block + 1
            self.latest = block, found[-1][1].id
            self._changed.notify_all()
