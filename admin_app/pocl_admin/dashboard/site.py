"""From a `Page` to a response: HTML, one of its tables as CSV, or what went wrong."""

import functools
import gzip
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import flask
from flask import request
from flask.typing import ResponseReturnValue
from markupsafe import Markup
from werkzeug.exceptions import HTTPException

from pocl_admin.dashboard.context import DashboardContext, is_refresh
from pocl_admin.dashboard.page import Form, Page
from pocl_admin.dashboard.templating import render, templates
from pocl_admin.report import rendering
from pocl_admin.report.cells import Cell
from pocl_admin.report.parts import Table, table_of
from pocl_admin.report.spreadsheets import write_csv
from pocl_chaincode.encoding import sha256
from pocl_ledger.errors import Forbidden, LedgerError, NotFound, Unavailable

ROWS = 25
"""Of a table, on one page."""

_WAIT_SECONDS = 3.0
_STATIC = Path(__file__).with_name("static")
_ASSETS = {
    "style.css": rendering.STATIC,
    "plots.js": rendering.STATIC,
    "dashboard.css": _STATIC,
    "live.js": _STATIC,
    "icon.svg": _STATIC,
}
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FAILURES = {
    NotFound: (404, "Not found"),
    Forbidden: (403, "Not allowed"),
    Unavailable: (503, "The network does not answer"),
    LedgerError: (502, "The ledger could not give this"),
}

# Plotly styles its drawings inline, and saves them through blobs.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self';"
    " style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; form-action 'self';"
    " base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Site:
    """What `parts.html` asks of the dashboard while it draws one page."""

    def __init__(self) -> None:
        self.token = flask.g.visit.token if flask.g.get("visit") else ""
        self._addresses: dict[tuple[object, ...], str] = {}

    def address(self, page: str, keys: Mapping[str, Any]) -> str:
        key = (page, *keys.items())
        if key not in self._addresses:
            self._addresses[key] = flask.url_for(f".{page}", **keys)
        return self._addresses[key]

    def here(self, **changes: object) -> str:
        return "?" + urlencode({**request.args, **changes})

    def start(self, table: Table) -> int:
        number = request.args.get(table.name, 1, type=int)
        return max(0, min(number - 1, (table.size - 1) // ROWS)) * ROWS

    def pager(self, table: Table) -> Markup:
        now, last = self.start(table) // ROWS + 1, -(-table.size // ROWS)
        steps = {"First": 1, "Previous": now - 1, "Next": now + 1, "Last": last}
        links = {
            label: f"{self.here(**{table.name: number})}#{table.name}"
            for label, number in steps.items()
            if number != now and 1 <= number <= last
        }
        return self._widget("pager", links)

    def draw(self, cell: Cell) -> Markup:
        return self._widget(cell.tone, cell, self)

    def _widget(self, name: str, *arguments: object) -> Markup:
        markup: Markup = getattr(templates.get_template("widgets.html").module, name)(*arguments)
        return markup


def serve(
    context: DashboardContext, build: Callable[..., Page], /, **keys: object
) -> ResponseReturnValue:
    # Taken first, so that whatever the page misses counts as a change.
    checkpoint = context.ledger.checkpoint()
    page = build(context, **keys)
    if (name := request.args.get("csv")) is None:
        return show(context, page, checkpoint)
    parts = (part for part in page.parts if not isinstance(part, Form) and part.name == name)
    if (table := next(filter(None, map(table_of, parts)), None)) is None:
        raise NotFound("this page has no such table")
    response = flask.Response(write_csv(table), mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=f"{name}.csv")
    return response


def show(context: DashboardContext, page: Page, checkpoint: str = "") -> str:
    visit, notice = flask.g.get("visit"), None
    if visit and not is_refresh():
        notice, visit.notice = visit.notice, None
    return render(
        "page.html",
        admin=context.admin,
        page=page,
        site=Site(),
        rows=ROWS,
        notice=notice,
        query=request.args.get("q", ""),
        checkpoint=checkpoint,
        now=time.time_ns() // 1_000_000,
    )


def show_failure(context: DashboardContext, error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        status, title, message = error.code or 500, error.name, error.description
    else:
        status, title = next(how for kind, how in _FAILURES.items() if isinstance(error, kind))
        message = sentence(str(error))
    page = Page("", title, [Form("failure.html", {"message": message})], live=False)
    return show(context, page), status


def sentence(message: str) -> str:
    return message if message.endswith((".", "?")) else f"{message}."


def await_change(context: DashboardContext) -> flask.Response:
    """Answers as soon as the ledger has an event after the page's checkpoint, or in a while."""
    may_wait = context.waiters.acquire(blocking=False)
    try:
        events = context.ledger.events(request.args.get("after", ""), _WAIT_SECONDS * may_wait)
    finally:
        if may_wait:
            context.waiters.release()
    return flask.jsonify(changed=bool(events))


def send_asset(name: str) -> ResponseReturnValue:
    if name != "plotly.js" and name not in _ASSETS:
        flask.abort(404)
    plain, packed, tag = _read_asset(name)
    is_packed = request.accept_encodings["gzip"] > 0
    response = flask.Response(packed if is_packed else plain, mimetype=_TYPES[Path(name).suffix])
    if is_packed:
        response.content_encoding = "gzip"
    response.vary.add("Accept-Encoding")
    response.cache_control.no_cache = True
    response.set_etag(tag, weak=True)
    return response.make_conditional(request)


@functools.cache
def _read_asset(name: str) -> tuple[bytes, bytes, str]:
    data = (_ASSETS[name] / name if name in _ASSETS else rendering.find_plotly()).read_bytes()
    return data, gzip.compress(data, 2), sha256(data)


def add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
