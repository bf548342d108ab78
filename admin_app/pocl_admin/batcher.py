"""Packs the calls that are waiting into one transaction."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from pocl_chaincode.calls import MAX_BATCH_BYTES, MAX_BATCH_CALLS, Invalid, call_id
from pocl_chaincode.records import Outcome
from pocl_chaincode.words import Why
from pocl_ledger.errors import LedgerError, SlowDown, Unavailable
from pocl_ledger.ledger import Ledger

log = logging.getLogger(__name__)

BACKLOG = 8
"""How many full transactions may wait."""


@dataclass
class _Request:
    """The calls of one `submit`, which stay together."""

    calls: Sequence[bytes]
    size: int
    answer: Future[list[Outcome]] = field(default_factory=Future)


class Batcher:
    """One queue, with one transaction under way, so that its own transactions never conflict.

    There is no timer: a call that finds the batcher idle goes at once, and batches grow with load.
    Nothing is answered before the ledger has it, so a crash loses no call that was accepted.
    """

    def __init__(
        self, ledger: Ledger, name: str, on_batch: Callable[[list[Outcome]], None]
    ) -> None:
        self.name = name
        self.waiting = 0
        """How many calls are in the queue."""
        self._ledger = ledger
        self._on_batch = on_batch
        self._size = 0
        self._queue: deque[_Request] = deque()
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._run, name=f"batcher-{name}", daemon=True).start()

    def submit(self, calls: Sequence[bytes]) -> Future[list[Outcome]]:
        """The calls keep their order. The answer is their outcomes, or `Unavailable`."""
        request = _Request(calls, sum(map(len, calls)))
        with self._changed:
            if self._closed:
                raise Unavailable("this admin app is stopping")
            if self._queue and (
                self.waiting + len(calls) > BACKLOG * MAX_BATCH_CALLS
                or self._size + request.size > BACKLOG * MAX_BATCH_BYTES
            ):
                raise SlowDown(f"{self.waiting} calls wait in the queue for {self.name}")
            self._queue.append(request)
            self.waiting += len(calls)
            self._size += request.size
            self._changed.notify()
        return request.answer

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._fail_waiting(Unavailable("this admin app is stopping"))

    def _run(self) -> None:
        while requests := self._take():
            try:
                outcomes = self._send([call for request in requests for call in request.calls])
            except Unavailable as error:
                log.warning("a batch of %s failed: %s", self.name, error)
                for request in requests:
                    request.answer.set_exception(Unavailable(str(error)))
                # Their senders should turn to another organisation now, not batch by batch.
                self._fail_waiting(error)
                continue
            self._on_batch(outcomes)
            start = 0
            for request in requests:
                request.answer.set_result(outcomes[start : start + len(request.calls)])
                start += len(request.calls)

    def _take(self) -> list[_Request]:
        """Wait for calls, and take as many as fit one transaction. Empty once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            requests: list[_Request] = []
            calls = size = 0
            while self._queue:
                request = self._queue[0]
                if requests and (
                    calls + len(request.calls) > MAX_BATCH_CALLS
                    or size + request.size > MAX_BATCH_BYTES
                ):
                    break
                requests.append(self._queue.popleft())
                calls, size = calls + len(request.calls), size + request.size
            self.waiting -= calls
            self._size -= size
            return requests

    def _send(self, calls: Sequence[bytes]) -> list[Outcome]:
        """A batch that fails as a whole is halved, until the call that spoils it is alone."""
        try:
            return self._ledger.send(calls)
        except Unavailable:
            raise
        except Exception as error:
            if len(calls) == 1:
                known = isinstance(error, LedgerError)
                log.error("call %s fails: %s", call_id(calls[0]), error, exc_info=not known)
                note = str(error) if known else "the contracts failed on this call"
                return [Outcome.invalid(call_id(calls[0]), Invalid(Why.TEXT, text=note))]
        half = len(calls) // 2
        return self._send(calls[:half]) + self._send(calls[half:])

    def _fail_waiting(self, error: Unavailable) -> None:
        with self._changed:
            while self._queue:
                self._queue.popleft().answer.set_exception(Unavailable(str(error)))
            self.waiting = self._size = 0
