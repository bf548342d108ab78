"""One look at the ledger after each change, shared by all who wait for one."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from pocl_admin.governor import GovernorKey
from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Head
from pocl_chaincode.tables import HEAD
from pocl_ledger.errors import LedgerError, Unavailable
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundView, RoundWatcher

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_RETRY_SECONDS = 0.2


@dataclass(frozen=True)
class Snapshot:
    """The ledger's head and its latest round, at one moment."""

    head: Head
    view: RoundView | None

    def mark(self, name: str) -> str:
        """Changes only when this member may have something new to do."""
        owed = [(each.id, each.phase) for each in self.view.awaiting(name)] if self.view else []
        return digest(self.head.block, self.head.open, self.head.queue[:1], owed)


class Watch:
    """A thread that keeps the latest `Snapshot`. Transfers do not change it, so wake nobody."""

    def __init__(self, ledger: Ledger, governor: GovernorKey) -> None:
        self.closed = threading.Event()
        self._ledger = ledger
        self._governor = governor
        self._watcher = RoundWatcher(ledger)
        self._snapshot: Snapshot | None = None
        self._trouble: str | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._follow, name="watch", daemon=True).start()

    def wait(self, until: Callable[[Snapshot], bool], timeout: float) -> Snapshot:
        """The latest snapshot, once it is as wanted or the time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._snapshot or self._trouble, _POLL_SECONDS)
            self._changed.wait_for(lambda: not self._snapshot or until(self._snapshot), timeout)
            if self._snapshot is None:
                raise Unavailable(self._trouble or "the ledger has not answered yet")
            return self._snapshot

    def now(self) -> Snapshot:
        return self.wait(lambda _: True, 0)

    def close(self) -> None:
        self.closed.set()
        self._publish(None, "this admin app is stopping")

    def _follow(self) -> None:
        while not self.closed.is_set():
            try:
                checkpoint = self._ledger.checkpoint()
                self._governor.follow()
                self._look()
                while not self.closed.is_set():
                    if events := self._ledger.events(checkpoint, _POLL_SECONDS):
                        checkpoint = events[-1].checkpoint
                    kinds = {o.kind for event in events for o in event.outcomes if o.accepted}
                    if self._governor.lacks or kinds & {"support", "recover"}:
                        self._governor.follow()
                    if kinds - {"transfer"}:
                        self._look()
            except Exception as error:
                if self.closed.is_set():
                    return
                if self._trouble is None:
                    unforeseen = not isinstance(error, LedgerError)
                    log.warning("lost the ledger: %s", error, exc_info=unforeseen)
                self._publish(None, str(error) or "the ledger failed")
                self.closed.wait(_RETRY_SECONDS)

    def _look(self) -> None:
        view = self._watcher.look()
        head = view.head if view else self._ledger.get(HEAD) or Head()
        before = self._snapshot
        if self._trouble:
            log.info("has the ledger again")
        if view and before and (before.head.block, before.head.open) != (head.block, head.open):
            state = "is open" if head.open else f"is settled, with {view.round.transfers} transfers"
            log.info("round %d of %s %s", view.round.number, view.task.name, state)
        if (snapshot := Snapshot(head, view)) != before and not self.closed.is_set():
            self._publish(snapshot, None)

    def _publish(self, snapshot: Snapshot | None, trouble: str | None) -> None:
        with self._changed:
            self._snapshot, self._trouble = snapshot, trouble
            self._changed.notify_all()
