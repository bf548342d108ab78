"""One admin app, as a client talks to it. Each way to fail has its own type."""

import io
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import msgspec
import requests
import urllib3
from requests.adapters import HTTPAdapter

from pocl_chaincode.records import Outcome
from pocl_ledger.artifacts import MAX_ARTIFACT_BYTES
from pocl_ledger.client import credentials, wire
from pocl_ledger.client.addresses import check_url, is_loopback
from pocl_ledger.errors import (
    Denied,
    Forbidden,
    LedgerError,
    Misconfigured,
    NotFound,
    SlowDown,
    Unavailable,
)
from pocl_ledger.files import PIECE
from pocl_ledger.identity import Identity

T = TypeVar("T")

CONNECT_SECONDS = 3
ANSWER_SECONDS = 30
RELAY_SECONDS = 300
"""How long an admin app may take to move a large artifact to or from the others."""
MAX_ANSWER_BYTES = 256 << 20


class NoneTaken(LedgerError):
    """Every call of a request was busy, or every one invalid."""

    def __init__(self, message: str, outcomes: tuple[Outcome, ...]) -> None:
        super().__init__(message)
        self.outcomes = outcomes


class Endpoint:
    def __init__(self, url: str, ca: Path | None = None) -> None:
        self.url, self._host = check_url(url)
        self.organisation: str | None = None
        """Whose it says it is, once it has answered."""
        if ca and self.url.startswith("https"):
            try:
                ssl.create_default_context(cafile=ca)
            except OSError as error:
                raise Misconfigured(f"{ca} is not a file of PEM certificates: {error}") from None
        self._session = requests.Session()
        self._session.mount(self.url, HTTPAdapter(pool_maxsize=64))
        self._session.headers["Accept-Encoding"] = "identity"
        self._session.verify = str(ca) if ca else True
        # The environment could replace the authorities, the signature, and the way to loopback.
        self._session.trust_env = False
        if not is_loopback(self._host):
            self._session.proxies = requests.utils.get_environ_proxies(self.url)

    def ask(
        self,
        kind: type[T],
        method: str,
        target: str,
        identity: Identity | None = None,
        body: bytes = b"",
        *,
        upload: IO[bytes] | None = None,
        headers: Mapping[str, str] = {},
        wait: float = 0,
    ) -> T:
        """`wait` is how much longer than usual the answer may take."""
        with self._open(method, target, identity, body, upload, headers, wait) as response:
            answer = b"".join(self._pieces(response, MAX_ANSWER_BYTES))
        try:
            return msgspec.json.decode(answer, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Unavailable(f"{self.url} does not answer as an admin app: {error}") from None

    def upload(
        self, digest: str, file: IO[bytes], identity: Identity, headers: Mapping[str, str] = {}
    ) -> dict[str, bytes]:
        """Store a whole file as an artifact, and answer with the organisations' receipts."""
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        # `requests` would send an empty file in chunks, which an admin app refuses.
        source, wait = file if size else None, min(RELAY_SECONDS, size / PIECE)
        target = f"/v1/artifacts/{digest}"
        return self.ask(
            wire.Stored, "PUT", target, identity, upload=source, headers=headers, wait=wait
        ).receipts

    def download(
        self, digest: str, identity: Identity, headers: Mapping[str, str], wait: float
    ) -> Iterator[bytes]:
        """An artifact in pieces, not yet checked."""
        target = f"/v1/artifacts/{digest}"
        with self._open("GET", target, identity, b"", None, headers, wait) as response:
            yield from self._pieces(response, MAX_ARTIFACT_BYTES)

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _open(
        self,
        method: str,
        target: str,
        identity: Identity | None,
        body: bytes,
        upload: IO[bytes] | None,
        headers: Mapping[str, str],
        wait: float,
    ) -> Iterator[requests.Response]:
        kind = "application/octet-stream" if upload else "application/json"
        headers = {**headers, "Content-Type": kind}
        if identity:
            statement = credentials.request_statement(self._host, method, target, body)
            headers["Authorization"] = credentials.sign(identity, statement)
        try:
            with self._session.request(
                method,
                self.url + target,
                data=upload or body,
                headers=headers,
                # Sending a body runs under the time for connecting.
                timeout=(CONNECT_SECONDS * (5 if upload else 1), ANSWER_SECONDS + wait),
                allow_redirects=False,
                stream=True,
            ) as response:
                self.organisation = response.headers.get(wire.ORGANISATION)
                if response.status_code != 200:
                    raise self._failure(response)
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise Unavailable(f"cannot reach {self.url}: {_cause(error)}") from None

    def _pieces(self, response: requests.Response, limit: int) -> Iterator[bytes]:
        for piece in response.raw.stream(PIECE, decode_content=False):
            limit -= len(piece)
            if limit < 0:
                raise Unavailable(f"{self.url} sent more than any answer may hold")
            yield piece

    def _failure(self, response: requests.Response) -> LedgerError:
        status = response.status_code
        try:
            problem = msgspec.json.decode(
                b"".join(self._pieces(response, 4 << 20)), type=wire.Problem
            )
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return Unavailable(f"{self.url} does not answer as an admin app (status {status})")
        reason = problem.error if problem.error.isprintable() else repr(problem.error)
        if problem.outcomes:
            return NoneTaken(reason, problem.outcomes)
        if status == 429:
            delay = response.headers.get("Retry-After", "")
            seconds = float(delay) if delay.isdecimal() else 1
            return SlowDown(f"{self.url}: {reason}", seconds)
        if status >= 500:
            return Unavailable(f"{self.url}: {reason}")
        return {401: Forbidden, 403: Denied, 404: NotFound}.get(status, LedgerError)(reason)


def _cause(error: BaseException) -> str:
    """The innermost reason, which `requests` buries under four others."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); check the CA and the name"
    return getattr(error, "strerror", None) or str(error)
