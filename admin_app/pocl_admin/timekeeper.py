"""Runs the round clock for as long as an admin app does."""

import logging
import math
import threading
import time

from pocl_admin.clock import overdue_calls, seconds_to_deadline, start_round
from pocl_admin.governor import GovernorKey
from pocl_admin.watch import Snapshot, Watch
from pocl_chaincode.records import Outcome
from pocl_chaincode.tables import DIRECTORY, NETWORK
from pocl_ledger.errors import LedgerError, Unavailable
from pocl_ledger.ledger import Ledger
from pocl_ledger.members import read_current_miners
from pocl_ledger.views import RoundView

log = logging.getLogger(__name__)

STAGGER_SECONDS = 0.5
"""Each organisation waits this much longer than the one before, so that seldom two act at once."""

GRACE_SECONDS = 60
"""After a start or an outage, members get this long to answer, or the phase's time if less."""

_LONGEST_PAUSE = 60
_STAFF_SECONDS = 1


class Timekeeper:
    """Every organisation runs one. When two act at once, the contracts refuse the second."""

    def __init__(
        self, ledger: Ledger, watch: Watch, governor: GovernorKey, round_every: float | None
    ) -> None:
        self._ledger = ledger
        self._watch = watch
        self._governor = governor
        self._round_every = round_every
        self._back_since = time.monotonic()
        threading.Thread(target=self._run, name="clock", daemon=True).start()

    def _run(self) -> None:
        pause = 1
        while not self._watch.closed.is_set():
            try:
                pause = 1 if self._tick(pause) else min(2 * pause, _LONGEST_PAUSE)
            except Exception as error:
                if not (isinstance(error, Unavailable) or self._watch.closed.is_set()):
                    log.error(
                        "the clock failed: %s", error, exc_info=not isinstance(error, LedgerError)
                    )
                self._watch.closed.wait(1)
                self._back_since = time.monotonic()

    def _tick(self, pause: float) -> bool:
        """Wait for what is due next, and do it. False if that changed nothing."""
        snapshot = self._watch.now()
        if self._changes(snapshot, min(self._seconds_left(snapshot), _LONGEST_PAUSE)):
            return True
        if self._seconds_left(snapshot) > 0 or self._changes(snapshot, self._stagger()):
            return True
        if not (snapshot.head.open or self._is_staffed()):
            self._changes(snapshot, _STAFF_SECONDS)
            return True
        for outcome in self._act(snapshot):
            if not outcome.accepted:
                log.info("the clock's %s was %s: %s", outcome.kind, outcome.status, outcome.note)
        return self._changes(snapshot, pause)

    def _seconds_left(self, snapshot: Snapshot) -> float:
        if snapshot.head.open and snapshot.view:
            left = seconds_to_deadline(snapshot.view)
            return math.inf if left is None else max(left, self._grace_left(snapshot.view))
        if self._round_every is None or not snapshot.head.queue:
            return math.inf
        settled = snapshot.view.round.settled if snapshot.view else None
        return max(0, settled / 1000 + self._round_every - time.time()) if settled else 0

    def _grace_left(self, view: RoundView) -> float:
        allowed = ((each.deadline - each.began[each.phase]) / 1000 for each in view.open_contests)
        return self._back_since + min(GRACE_SECONDS, *allowed) - time.monotonic()

    def _act(self, snapshot: Snapshot) -> list[Outcome]:
        if snapshot.head.open and (view := snapshot.view):
            calls = overdue_calls(view, self._governor.need())
            log.info("closes %d overdue phase(s) of round %d", len(calls), view.round.number)
            return self._ledger.send(calls)
        return [start_round(self._ledger, self._governor.need())[1]]

    def _is_staffed(self) -> bool:
        """Without a miner and an aggregator, the contracts would refuse each try."""
        return bool(self._ledger.need(DIRECTORY).aggregators and read_current_miners(self._ledger))

    def _stagger(self) -> float:
        organisations = self._ledger.need(NETWORK).governors
        return STAGGER_SECONDS * sum(name < self._governor.organisation for name in organisations)

    def _changes(self, snapshot: Snapshot, seconds: float) -> bool:
        """Wait up to `seconds` for a newer snapshot, and say whether one came."""
        return self._watch.wait(lambda now: now is not snapshot, seconds) is not snapshot
