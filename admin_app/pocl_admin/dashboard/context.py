"""What every page of the dashboard works from."""

import threading

import flask

from pocl_admin.context import AdminContext
from pocl_admin.dashboard.tools import Tools
from pocl_admin.dashboard.transactions import TransactionIndex
from pocl_admin.report.history import HistoryReader, TaskHistory

_WAITERS = 4
"""How many of the server's threads may wait for a change on behalf of open pages."""


class DashboardContext:
    """The admin app, and what the dashboard has read of its ledger so far."""

    def __init__(self, admin: AdminContext, tools: Tools | None) -> None:
        self.admin = admin
        self.ledger = admin.ledger
        self.tools = tools
        self.transactions = TransactionIndex(admin.ledger)
        self.waiters = threading.Semaphore(_WAITERS)
        self._reader = HistoryReader(admin.ledger)

    def history(self, task: str) -> TaskHistory:
        return self._reader.read(task, patience())


def is_refresh() -> bool:
    """Whether a page that is already on screen asks for its new state."""
    return "X-Refresh" in flask.request.headers


def patience() -> float:
    """Seconds to spend on unread history. A page shows at once, and its refreshes fill it in."""
    if "csv" in flask.request.args:
        return float("inf")
    return 1.0 if is_refresh() else 0.04
