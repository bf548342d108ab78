"""Signed transfers between wallets, at a chosen rate."""

import bisect
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pocl_chaincode.calls import Transfer
from pocl_chaincode.encoding import Record
from pocl_chaincode.records import Outcome
from pocl_ledger.errors import Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_submitter.outbox import Outbox

REQUEST_CALLS = 1_000
IN_FLIGHT = 4
"""Enough that the admin app checks the next transaction's calls while one is committed."""
TICK_SECONDS = 0.02
PAUSE_SECONDS = 1.0
"""After a full pool or an outage. It is what an admin app's Retry-After asks for."""


class Latency(Record, frozen=True):
    """Seconds from saving a transfer to learning its outcome."""

    median: float
    p95: float
    p99: float
    max: float


class Report(Record, frozen=True):
    sent: int
    accepted: int
    refused: int
    pending: int
    """Sent with no final outcome. They stay in the outbox, and the next run sends them again."""
    recovered: int
    """An earlier run's pending transfers that now have their outcome. No other count has them."""
    seconds: float
    per_second: float
    """Of accepted transfers."""
    latency: Latency | None
    reasons: dict[str, int]
    """Why transfers were refused or are pending."""


class Submitter:
    """One run of transfers. It falls behind its rate rather than pile up unanswered calls."""

    def __init__(
        self,
        ledger: Ledger,
        outbox: Outbox,
        senders: Sequence[Identity],
        recipients: Sequence[str],
        amount: int,
    ) -> None:
        self.stop = threading.Event()
        """Set it to end the run early."""
        self._ledger = ledger
        self._outbox = outbox
        self._senders = itertools.cycle(senders)
        self._transfers = {
            sender.name: [Transfer(name, amount) for name in recipients if name != sender.name]
            for sender in senders
        }
        self._room = threading.Semaphore(IN_FLIGHT)
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._latencies: Counter[float] = Counter()

    def run(self, rate: float, duration: float) -> Report:
        recovered = self._recover()
        began, sent, total = time.monotonic(), 0, max(1, round(rate * duration))
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            jobs: list[Future[None]] = []
            while sent < total and not self.stop.is_set():
                self._room.acquire()
                elapsed = time.monotonic() - began
                if count := min(min(total, int(rate * elapsed) + 1) - sent, REQUEST_CALLS):
                    jobs = [job for job in jobs if not job.done() or job.exception()]
                    jobs.append(pool.submit(self._deliver, self._sign(count), began + duration))
                    sent += count
                else:
                    self._room.release()
                if elapsed >= duration:
                    break
                if count < REQUEST_CALLS and sent < total:
                    self.stop.wait(max(TICK_SECONDS, began + sent / rate - time.monotonic()))
        for job in jobs:
            job.result()
        seconds = time.monotonic() - began
        accepted, refused = self._counts["accepted"], self._counts["refused"]
        return Report(
            sent=sent,
            accepted=accepted,
            refused=refused,
            pending=sent - accepted - refused,
            recovered=recovered,
            seconds=round(seconds, 3),
            per_second=round(accepted / max(seconds, sent / rate), 1),
            latency=_summarise(self._latencies),
            reasons=dict(self._reasons.most_common(5)),
        )

    def _recover(self) -> int:
        recovered = 0
        for path, calls in self._outbox.left_over():
            outcomes = self._ledger.send(calls)
            recovered += sum(map(_is_final, outcomes))
            self._keep(path, _unsettled(calls, outcomes))
        return recovered

    def _sign(self, count: int) -> list[bytes]:
        senders = itertools.islice(self._senders, count)
        return [sender.sign(random.choice(self._transfers[sender.name])) for sender in senders]

    def _deliver(self, calls: list[bytes], until: float) -> None:
        try:
            began = time.monotonic()
            path = self._outbox.save(calls)
            while True:
                try:
                    outcomes = self._ledger.send(calls)
                except Unavailable as error:
                    why = str(error)
                else:
                    self._count(outcomes, time.monotonic() - began)
                    calls = _unsettled(calls, outcomes)
                    why = next((each.note for each in outcomes if not _is_final(each)), "")
                if not calls or time.monotonic() >= until or self.stop.wait(PAUSE_SECONDS):
                    break
            self._keep(path, calls)
            with self._lock:
                self._reasons += Counter({why: len(calls)})
        except BaseException:
            self.stop.set()
            raise
        finally:
            self._room.release()

    def _keep(self, path: Path, unsettled: Sequence[bytes]) -> None:
        if unsettled:
            self._outbox.save(unsettled)
        path.unlink(missing_ok=True)

    def _count(self, outcomes: list[Outcome], seconds: float) -> None:
        with self._lock:
            self._counts.update(each.status for each in outcomes)
            # What follows the colon names one wallet and its balance.
            refusals = (each.note for each in outcomes if each.status == "refused")
            self._reasons.update(note.partition(":")[0] for note in refusals)
            if settled := sum(map(_is_final, outcomes)):
                self._latencies[round(seconds, 3)] += settled


def _is_final(outcome: Outcome) -> bool:
    return outcome.status in ("accepted", "refused")


def _unsettled(calls: Sequence[bytes], outcomes: Sequence[Outcome]) -> list[bytes]:
    return [call for call, outcome in zip(calls, outcomes, strict=True) if not _is_final(outcome)]


def _summarise(latencies: Counter[float]) -> Latency | None:
    if not latencies:
        return None
    values = sorted(latencies)
    reached = list(itertools.accumulate(latencies[value] for value in values))
    shares = (0.5, 0.95, 0.99, 1)
    return Latency(*(values[bisect.bisect_left(reached, share * reached[-1])] for share in shares))
