"""What the three Flask apps share: their guards, their errors and their metrics."""

import io
import logging
import math
import secrets
import threading
import time
from collections.abc import Hashable
from pathlib import Path
from typing import IO, TypeVar

import msgspec
from cachetools import LRUCache
from flask import Flask, Request, Response, abort, request
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    ProcessCollector,
    generate_latest,
)
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, TooManyRequests
from werkzeug.utils import cached_property

from pocl_ledger.client import wire
from pocl_ledger.client.addresses import is_loopback, split_address
from pocl_ledger.client.credentials import Unproven
from pocl_ledger.errors import (
    BadArtifact,
    Forbidden,
    LedgerError,
    Misconfigured,
    NotFound,
    SlowDown,
    Unavailable,
)
from pocl_ledger.files import read_pieces, write_file
from pocl_service.server import CALLER, Listener

log = logging.getLogger(__name__)

T = TypeVar("T")

MIN_PASSWORD = 8

_VALUE_BYTES = 64
"""About what one value of JSON takes in memory."""

_STATUSES = {
    Unproven: 401,
    Forbidden: 403,
    BadArtifact: 404,
    NotFound: 404,
    SlowDown: 429,
    Unavailable: 503,
    LedgerError: 400,
}


class _Request(Request):
    @cached_property
    def stream(self) -> IO[bytes]:
        """A route that lifts the limit on a body must know its caller before it reads any."""
        if (self.max_content_length or 0) > wire.MAX_REQUEST_BYTES:
            trust_caller()
        return super().stream


def create_app(name: str, listener: Listener, metrics: CollectorRegistry) -> Flask:
    app = Flask(name, static_folder=None)
    app.request_class = _Request
    app.config["MAX_CONTENT_LENGTH"] = wire.MAX_REQUEST_BYTES
    ProcessCollector(registry=metrics)
    answered = Counter(
        "pocl_http_requests", "Requests answered.", ["route", "status"], registry=metrics
    )

    @app.before_request
    def guard() -> None:
        host = requested_host()
        if not (listener.answers_to(host) or (request.path == "/health" and is_loopback(host))):
            abort(421, f"this server does not go by the name {host[:100]!r}")
        if "Transfer-Encoding" in request.headers:
            abort(411, "give the body's Content-Length")

    @app.after_request
    def count(response: Response) -> Response:
        answered.labels(request.url_rule or "", response.status_code).inc()
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.get("/metrics")
    def show_metrics() -> Response:
        return Response(generate_latest(metrics), content_type=CONTENT_TYPE_LATEST)

    app.register_error_handler(Exception, _explain)
    return app


def requested_host() -> str:
    return split_address(request.headers.get("Host", ""))[0]


def trust_caller() -> None:
    """Free this request from the limits on strangers, once it has shown who sent it."""
    if caller := request.environ.get(CALLER):
        caller.trust()


def reply_with_file(file: IO[bytes]) -> Response:
    """Stream a whole file to a caller that has shown who it is, and close it afterwards."""
    trust_caller()
    response = Response(read_pieces(file), mimetype="application/octet-stream")
    response.content_length = file.seek(0, io.SEEK_END)
    file.seek(0)
    response.call_on_close(file.close)
    return response


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def read_body(kind: type[T], max_values: float = math.inf) -> T:
    body = request.get_data()
    # A web page can post other types without asking the server first.
    if request.mimetype != "application/json":
        abort(415, "send application/json")
    # One of these comes before each value in a list or an object.
    values = sum(map(body.count, b",[{"))
    if values > max_values:
        abort(400, f"malformed request: it may hold {max_values:,} values")
    if (caller := request.environ.get(CALLER)) and not caller.hold(values * _VALUE_BYTES):
        raise Unavailable("this server is busy with other large requests: send again")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        abort(400, f"malformed request: {str(error)[:300]}")


def read_query(kind: type[T]) -> T:
    if any(len(values) > 1 for values in request.args.listvalues()):
        abort(400, "malformed query: give each parameter once")
    try:
        return msgspec.convert(request.args.to_dict(), kind, strict=False)
    except msgspec.ValidationError as error:
        abort(400, f"malformed query: {str(error)[:300]}")


def read_password(path: Path) -> str:
    """A random one is made the first time."""
    if not path.exists():
        write_file(path, f"{secrets.token_urlsafe(18)}\n".encode(), mode=0o600)
    if path.stat().st_mode & 0o077:
        raise Misconfigured(f"others can read the password in {path}: run chmod 600 on it")
    try:
        password = path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise Misconfigured(f"{path} is not a text file in UTF-8: save it as such") from None
    if len(password) < MIN_PASSWORD:
        raise Misconfigured(f"the password in {path} needs {MIN_PASSWORD} characters or more")
    return password


class Allowance:
    """Each caller may use `amount` in `seconds`, all at once or little by little."""

    def __init__(self, amount: float, seconds: float, what: str) -> None:
        self._amount = amount
        self._rate = amount / seconds
        self._refusal = f"the limit is {amount:,.0f} {what} in {seconds:g} s: slow down"
        self._left: LRUCache[Hashable, tuple[float, float]] = LRUCache(100_000)
        self._lock = threading.Lock()

    def spend(self, caller: Hashable, cost: float = 1) -> None:
        """A cost above the whole allowance passes when that is untouched, and leaves a debt."""
        now = time.monotonic()
        with self._lock:
            left, then = self._left.get(caller, (self._amount, now))
            left = min(self._amount, left + (now - then) * self._rate)
            if (lacking := min(cost, self._amount) - left) > 0:
                raise TooManyRequests(self._refusal, retry_after=math.ceil(lacking / self._rate))
            self._left[caller] = left - cost, now


def _explain(error: Exception) -> Response:
    headers: list[tuple[str, str]] = []
    if isinstance(error, RequestEntityTooLarge):
        status, reason = 413, f"this request's body may have {request.max_content_length} bytes"
    elif isinstance(error, HTTPException):
        status, reason = error.code or 500, error.description or error.name
        headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    elif isinstance(error, LedgerError):
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        reason = str(error)
        if isinstance(error, Unavailable):
            headers = [("Retry-After", "1")]
        elif isinstance(error, Unproven):
            headers = [("WWW-Authenticate", "Pocl")]
    else:
        log.error("failed on %s %r", request.method, request.path, exc_info=error)
        status, reason = 500, "the server failed; see its log"
        if isinstance(error, OSError):
            status, reason = 503, f"the server cannot use its disk: {error.strerror}"
    response = reply(wire.Problem(reason), status)
    response.headers.extend(headers)
    return response
