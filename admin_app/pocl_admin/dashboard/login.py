"""Who may use the dashboard: a login, and proof that a request comes from its own pages."""

import hmac
import re
import secrets
import threading
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import flask
from cachetools import TTLCache
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import TooManyRequests

from pocl_admin.context import AdminContext
from pocl_admin.dashboard.context import is_refresh
from pocl_admin.dashboard.templating import render
from pocl_chaincode.encoding import digest
from pocl_service.app import Allowance

LOGIN_SECONDS = 12 * 3600
TRIES_PER_MINUTE = 10
"""For each address."""

MAX_FORM_BYTES = 64 << 10
MAX_UPLOAD_BYTES = 512 << 20

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@dataclass
class Visit:
    """One browser's login."""

    token: str = field(default_factory=secrets.token_urlsafe)
    """Every form carries it, and no other site can know it."""
    notice: tuple[str, str] | None = None
    """A tone and a message for the next page."""


class LoginGuard:
    def __init__(self, admin: AdminContext) -> None:
        self._admin = admin
        # Browsers share cookies between a host's ports, where other admin apps may listen.
        self._cookie = f"pocl-{digest(admin.governor.key)[:12]}"
        self._lock = threading.Lock()
        self._visits: MutableMapping[str, Visit] = TTLCache(1_000, LOGIN_SECONDS)
        self._tries = Allowance(TRIES_PER_MINUTE, 60, "logins")

    def check(self) -> ResponseReturnValue | None:
        name = (request.endpoint or "").rpartition(".")[2]
        request.max_content_length = MAX_UPLOAD_BYTES if name == "submit" else MAX_FORM_BYTES
        with self._lock:
            flask.g.visit = visit = self._visits.get(request.cookies.get(self._cookie, ""))
        if request.method == "POST" and not _is_same_origin():
            flask.abort(403, "This request came from another site, so nothing was done.")
        if name in ("login", "asset"):
            return None
        if visit is None:
            if is_refresh():
                flask.abort(401)
            target = request.full_path.removesuffix("?") if request.method == "GET" else "/"
            return flask.redirect(flask.url_for(".login", next=None if target == "/" else target))
        if request.method == "POST" and not _matches(request.form.get("token", ""), visit.token):
            flask.abort(403, "This form is out of date, so nothing was done. Reload its page.")
        return None

    def log_in(self) -> ResponseReturnValue:
        if request.method != "POST":
            return self._form("")
        try:
            self._tries.spend(request.remote_addr)
        except TooManyRequests as refusal:
            problem = f"Too many tries. Wait {refusal.retry_after} seconds."
            return self._form(problem), 429, {"Retry-After": str(refusal.retry_after)}
        password = request.form.get("password", "").strip()
        if not (password and _matches(password, self._admin.password)):
            return self._form("That is not the password."), 401
        key = secrets.token_urlsafe()
        with self._lock:
            self._visits[key] = Visit()
        target = request.args.get("next", "")
        response = flask.redirect(target if _OWN_PATH.fullmatch(target) else "/", 303)
        response.set_cookie(
            self._cookie, key, secure=self._admin.tls, httponly=True, samesite="Strict"
        )
        return response

    def log_out(self) -> ResponseReturnValue:
        with self._lock:
            self._visits.pop(request.cookies[self._cookie], None)
        response = flask.redirect(flask.url_for(".login"), 303)
        response.delete_cookie(self._cookie)
        return response

    def _form(self, problem: str) -> str:
        return render("login.html", admin=self._admin, problem=problem)


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _is_same_origin() -> bool:
    """`SameSite` is not enough: to a browser, another port of this host is the same site."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site in ("same-origin", "none")
    return request.origin is None or urlsplit(request.origin).netloc == request.host
