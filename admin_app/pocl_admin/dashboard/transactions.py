"""The ledger's transactions, by round."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator

from msgspec import Struct

from pocl_chaincode.records import Outcome
from pocl_ledger.ledger import Event, Ledger

MAX_LISTED = 1_000
"""Transactions in one list."""


class TransactionSummary(Struct, frozen=True):
    after: str
    """The checkpoint from which the ledger gives it next."""
    checkpoint: str
    kinds: dict[str, int]
    refused: int
    senders: tuple[str, ...]
    """The first few."""


class TransactionIndex:
    """A ledger can only be followed forwards, so this notes where each round began."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._after = ""
        self._starts = [""]
        """By block, the checkpoint before the transaction that opened its round."""
        self._openers: set[str] = set()
        self._latest: deque[TransactionSummary] = deque(maxlen=MAX_LISTED)

    @property
    def rounds_read(self) -> int:
        return len(self._starts) - 1

    def latest(self, patience: float) -> list[TransactionSummary] | None:
        """Newest first. None if `patience` seconds were too few to get there."""
        if not self._catch_up(patience):
            return None
        with self._lock:
            return list(self._latest)[::-1]

    def of_block(self, block: int, patience: float) -> list[TransactionSummary] | None:
        """From the opening of a round to that of the next."""
        if self.rounds_read <= block and not self._catch_up(patience):
            return None
        start, end = [*self._starts[block : block + 2], None, None][:2]
        found: list[TransactionSummary] = []
        for after, event in () if start is None else self._follow(start):
            if after == end or len(found) == MAX_LISTED:
                break
            found.append(_summarise(after, event))
        return found

    def _catch_up(self, patience: float) -> bool:
        until = time.monotonic() + patience
        if not self._lock.acquire(timeout=min(patience, 60)):
            return False
        try:
            for after, event in self._follow(self._after):
                transaction = _summarise(after, event)
                if "start-round" in transaction.kinds:
                    self._starts += [after] * len(self._new_rounds(event.outcomes))
                self._latest.append(transaction)
                self._after = event.checkpoint
                if time.monotonic() > until:
                    return not self._ledger.events(self._after, 0)
            return True
        finally:
            self._lock.release()

    def _new_rounds(self, outcomes: tuple[Outcome, ...]) -> set[str]:
        """A call that is sent again is answered `accepted` again, but opens nothing."""
        ids = {o.id for o in outcomes if o.kind == "start-round" and o.accepted} - self._openers
        self._openers |= ids
        return ids

    def _follow(self, after: str) -> Iterator[tuple[str, Event]]:
        while events := self._ledger.events(after, 0):
            for event in events:
                yield after, event
                after = event.checkpoint


def _summarise(after: str, event: Event) -> TransactionSummary:
    outcomes = event.outcomes
    senders = dict.fromkeys(outcome.sender for outcome in outcomes[:100] if outcome.sender)
    return TransactionSummary(
        after,
        event.checkpoint,
        Counter(outcome.kind or "invalid" for outcome in outcomes),
        sum(outcome.status != "accepted" for outcome in outcomes),
        tuple(senders)[:6],
    )
