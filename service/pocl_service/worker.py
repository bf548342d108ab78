"""The loop of a miner or an aggregator: look at the round, answer what it awaits, and wait."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, Protocol

from flask import Flask, Response
from prometheus_client import CollectorRegistry, Counter, Histogram

from pocl_chaincode.records import Contest, Head, Role, Task
from pocl_chaincode.tables import HEAD, MEMBER, ROUND, TASK
from pocl_ledger.client.ledger import HttpLedger
from pocl_ledger.errors import Forbidden, LedgerError, Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.views import RoundView, RoundWatcher
from pocl_service.app import create_app, reply
from pocl_service.configs import WorkerConfig
from pocl_service.server import Listener

log = logging.getLogger(__name__)

POLL_SECONDS = 20
FIRST_PAUSE = 0.1
LONGEST_PAUSE = 5.0
APPROVAL_PAUSE = 1.0


class Answering(Protocol):
    identity: Identity

    def answer(self, view: RoundView, contests: Sequence[Contest]) -> list[bytes]: ...


def connect(config: WorkerConfig) -> tuple[Identity, HttpLedger]:
    identity = Identity.load(config.key)
    return identity, HttpLedger(config.admins, [identity], ca=config.ca)


class Worker:
    """Plays a miner or an aggregator in every round, through admin apps.

    It keeps nothing that the ledger does not, so it goes on after any restart, its own too.
    `warm` is called with None at the start, and with each task that reaches the head of the queue.
    """

    def __init__(
        self, member: Answering, role: Role, ledger: HttpLedger, warm: Callable[[Task | None], None]
    ) -> None:
        self.status: Literal["starting", "cut off", "not admitted", "ok"] = "starting"
        self._member = member
        self._name = member.identity.name
        self._role = role
        self._ledger = ledger
        self._warm = warm
        self._watcher = RoundWatcher(ledger)
        self._mark = ""
        self._warmed: str | None = None
        self._played = 0
        self._answered: set[tuple[str, str]] = set()
        self._complaint = ""
        self._stopped = threading.Event()
        self._metrics = metrics = CollectorRegistry()
        self._calls = Counter("pocl_calls", "Calls sent.", ["kind", "status"], registry=metrics)
        self._work = Histogram("pocl_work_seconds", "Time to answer.", ["phase"], registry=metrics)
        self._seats = Counter("pocl_seats", "Seats won.", registry=metrics)
        self._failures = Counter("pocl_failures", "Attempts that failed.", registry=metrics)

    def create_app(self, listener: Listener) -> Flask:
        app = create_app(f"pocl_{self._role}", listener, self._metrics)

        @app.get("/health")
        def health() -> Response:
            body = {"status": self.status, "name": self._name, "ready_for": self._warmed or None}
            return reply(body, 503 if self.status in ("starting", "cut off") else 200)

        return app

    @contextmanager
    def running(self) -> Iterator[None]:
        threading.Thread(target=self._run, name=self._name, daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()

    def _run(self) -> None:
        pause = FIRST_PAUSE
        while not self._stopped.is_set():
            try:
                if self.status == "ok" or self._is_admitted():
                    self._take_turn()
                else:
                    self._prepare(None)
                    self._stopped.wait(APPROVAL_PAUSE)
                pause = FIRST_PAUSE
            except Exception as error:
                if self._stopped.is_set():
                    return
                self._failures.inc()
                self._complain(f"will try again: {error}", not isinstance(error, LedgerError))
                self._mark = ""
                longest = APPROVAL_PAUSE if self.status != "ok" else LONGEST_PAUSE
                self._stopped.wait(min(pause, longest))
                pause = min(2 * pause, LONGEST_PAUSE)

    def _is_admitted(self) -> bool:
        try:
            member = self._ledger.get(MEMBER, self._name)
        except Forbidden as error:
            problem = str(error)
        else:
            if member and member.role == self._role and not member.removed:
                self.status, self._complaint = "ok", ""
                log.info("is at work as %s in %s", self._role, self._member.identity.network)
                return True
            if member is None:
                problem = "waits for the governors to admit it; apply with `pocl member`"
            else:
                problem = "has been removed" if member.removed else f"has the role {member.role}"
        self.status = "not admitted"
        self._complain(problem)
        return False

    def _take_turn(self) -> None:
        try:
            self._mark = self._ledger.await_turn(self._mark, POLL_SECONDS)
            view = self._watcher.look()
        except LedgerError as error:
            self.status = "not admitted" if isinstance(error, Forbidden) else "cut off"
            raise
        if view and self._played and (view.round.block > self._played or not view.head.open):
            self._close_round()
        awaiting = view.awaiting(self._name) if view else []
        if owed := [each for each in awaiting if (each.id, each.phase) not in self._answered]:
            assert view is not None
            self._played = view.round.block
            self._answer_all(view, owed)
        else:
            head = view.head if view else self._ledger.get(HEAD) or Head()
            self._prepare(head.queue[0] if head.queue else None)
        self._complaint = ""

    def _answer_all(self, view: RoundView, contests: list[Contest]) -> None:
        """Together, to share trainings. If that fails, apart, so that no track holds up another."""
        try:
            self._answer(view, contests)
        except Exception:
            if len(contests) == 1:
                raise
            failure = None
            for contest in contests:
                try:
                    self._answer(view, [contest])
                except Exception as error:
                    failure = error
            if failure:
                raise failure from None

    def _answer(self, view: RoundView, contests: list[Contest]) -> None:
        began = time.perf_counter()
        calls = self._member.answer(view, contests)
        seconds = time.perf_counter() - began
        self._work.labels(contests[0].phase).observe(seconds)
        outcomes = self._ledger.send(calls)
        for outcome in outcomes:
            self._calls.labels(outcome.kind, outcome.status).inc()
            log.info(
                "round %d of %s: %s %s after %.2f s%s",
                *(view.round.number, view.task.name, outcome.kind, outcome.status, seconds),
                f": {outcome.note}" if outcome.note else "",
            )
        if undecided := [each for each in outcomes if each.status in ("busy", "invalid")]:
            raise Unavailable(undecided[0].note)
        # A refusal is final, and the same work would earn the same one.
        self._answered.update((contest.id, contest.phase) for contest in contests)

    def _close_round(self) -> None:
        round = self._ledger.need(ROUND, self._played)
        self._played = 0
        self._answered.clear()
        seats = round.seats.get(self._name, 0)
        self._seats.inc(seats)
        won = f", with {seats} seat(s) won" if seats else ""
        log.info("round %d of %s is settled%s", round.number, round.task, won)

    def _prepare(self, name: str | None) -> None:
        if self._warmed is not None and name in (None, self._warmed):
            return
        began = time.perf_counter()
        try:
            self._warm(self._ledger.need(TASK, name) if name else None)
        except Unavailable:
            raise
        except Exception as error:
            log.warning("cannot prepare for task %s: %s", name, error)
        else:
            ready = f"task {name}" if name else "a task"
            log.info("is ready for %s after %.1f s", ready, time.perf_counter() - began)
        self._warmed = name or ""

    def _complain(self, complaint: str, traceback: bool = False) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning("%s", complaint, exc_info=traceback)
