"""The admin app's dashboard. It signs with its own organisation's governor key, and no other."""

from collections.abc import Callable
from functools import partial

import flask
from werkzeug.exceptions import HTTPException

from pocl_admin.context import AdminContext
from pocl_admin.dashboard import actions, downloads, site
from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.login import LoginGuard
from pocl_admin.dashboard.page import Page
from pocl_admin.dashboard.pages import blocks, calls, governance, members, money, now, search, tasks
from pocl_admin.dashboard.templating import compile_frame
from pocl_admin.dashboard.tools import Tools
from pocl_ledger.errors import LedgerError

__all__ = ["Tools", "create_blueprint"]

# The largest number is one that fits a key of the ledger.
_BLOCK = "/ledger/blocks/<int(max=9999999999):number>"

_PAGES: dict[str, tuple[str, Callable[..., Page]]] = {
    "now": ("/", now.now),
    "tasks": ("/tasks", tasks.queue),
    "new_task": ("/new-task", tasks.new_task),
    "task": ("/tasks/<name>", tasks.task),
    "model": ("/models/<weights>", tasks.model),
    "miners": ("/miners", members.miners),
    "member": ("/members/<name>", members.member),
    "tracks": ("/tracks", members.tracks),
    "blocks": ("/ledger", blocks.blocks),
    "block": (_BLOCK, blocks.block),
    "contest": (f"{_BLOCK}/contests/<id>", blocks.contest),
    "calls": ("/ledger/calls", calls.latest),
    "block_calls": (f"{_BLOCK}/calls", calls.of_block),
    "transaction": ("/ledger/transaction", calls.transaction),
    "call": ("/ledger/calls/<id>", calls.call),
    "wallets": ("/ledger/wallets", money.wallets),
    "pool": ("/ledger/pool", money.pool),
    "search": ("/search", search.search),
    "governance": ("/governance", governance.governance),
}

_ACTIONS = {
    "start": ("/rounds", actions.start),
    "submit": ("/new-task", actions.submit),
    "cancel": ("/cancel-task", actions.cancel),
    "resume": ("/resume-task", actions.resume),
    "withdraw": ("/governance/withdraw", actions.withdraw),
    "vote": ("/governance/vote", actions.vote),
    "propose": ("/governance/propose", actions.propose),
}

_FILES: dict[str, tuple[str, Callable[..., flask.Response]]] = {
    "weights": ("/models/<weights>/weights", downloads.weights),
    "keras": ("/models/<weights>/keras", downloads.keras),
    "changes": ("/changes", site.await_change),
}


def create_blueprint(admin: AdminContext, tools: Tools | None = None) -> flask.Blueprint:
    """Without `tools`, it cannot submit a task or make a .keras file, and says so."""
    blueprint = flask.Blueprint("dashboard", __name__)
    compile_frame()
    context, guard = DashboardContext(admin, tools), LoginGuard(admin)
    blueprint.before_request(guard.check)
    blueprint.after_request(site.add_headers)
    for failure in (HTTPException, LedgerError):
        blueprint.register_error_handler(failure, partial(site.show_failure, context))

    route = blueprint.add_url_rule
    route("/assets/<name>", "asset", site.send_asset)
    route("/login", "login", guard.log_in, methods=["GET", "POST"])
    route("/logout", "logout", guard.log_out, methods=["POST"])
    for name, (path, page) in _PAGES.items():
        route(path, name, partial(site.serve, context, page))
    for name, (path, action) in _ACTIONS.items():
        route(path, name, partial(action, context), methods=["POST"])
    for name, (path, file) in _FILES.items():
        route(path, name, partial(file, context))
    return blueprint
