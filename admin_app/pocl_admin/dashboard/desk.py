"""What every page works from."""

import threading

import flask

from pocl_admin.dashboard.journal import Journal
from pocl_admin.dashboard.tools import Tools
from pocl_admin.door import Door
from pocl_admin.report.history import History, Story

_WAITERS = 4
"""How many of the server's threads may wait for a change on behalf of open pages."""


class Desk:
    def __init__(self, door: Door, tools: Tools | None) -> None:
        self.door = door
        self.ledger = door.ledger
        self.tools = tools
        self.journal = Journal(door.ledger)
        self.waiters = threading.Semaphore(_WAITERS)
        self._history = History(door.ledger)

    def story(self, task: str) -> Story:
        return self._history.tell(task, patience())


def is_refresh() -> bool:
    """Whether a page that is already on screen asks for its new state."""
    return "X-Refresh" in flask.request.headers


def patience() -> float:
    """Seconds to spend on unread history. A page shows at once, and its refreshes fill it in."""
    if "csv" in flask.request.args:
        return float("inf")
    return 1.0 if is_refresh() else 0.04
