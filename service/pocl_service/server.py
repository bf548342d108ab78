"""The WSGI server under the admin app, the miner and the aggregator."""

import logging
import resource
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any

from cheroot import errors, server, wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from cryptography import x509

from pocl_ledger.client.addresses import is_loopback, split_address
from pocl_ledger.client.wire import MAX_REQUEST_BYTES
from pocl_ledger.errors import Misconfigured
from pocl_service.callers import (
    ALL_ADDRESSES,
    MAX_CONNECTIONS,
    Caller,
    Strangers,
    group_address,
)
from pocl_service.configs import Tls

log = logging.getLogger(__name__)

MAX_THREADS = 1_024
"""For members. Strangers have one more for each connection that they may hold."""
MAX_HEADERS = 100
MAX_HEADER_BYTES = 32 << 10
IDLE_SECONDS = 15

CALLER = "pocl.caller"
"""The key of a request's `Caller` in its WSGI environment."""

_OPEN_FILES = 8_192
_UNSENT_BYTES = 128 << 10
_DRAINED_BYTES = 64 << 10


class Listener:
    """An address to serve on, checked before anything starts."""

    def __init__(self, address: str, tls: Tls | None, hosts: Sequence[str] = ()) -> None:
        self._host, port = split_address(address)
        if not self._host or port is None:
            raise Misconfigured(f"cannot listen on {address!r}: write it as HOST:PORT")
        self._port = port
        self.local = is_loopback(self._host)
        self.tls = tls is not None
        if not (self.local or tls):
            raise Misconfigured(
                f"{address} is not on loopback, so it must speak TLS:"
                " give `tls` a certificate and a key, or listen on 127.0.0.1"
            )
        self._names = [host.lower() for host in hosts]
        self._adapter = None
        if tls:
            try:
                self._adapter = _Adapter(str(tls.certificate), str(tls.key))
                self._names += _certified_names(tls)
            except (OSError, ValueError, x509.ExtensionNotFound) as error:
                raise Misconfigured(
                    f"{tls.certificate} and {tls.key} are not a PEM certificate with alternative"
                    f" names, and its key: {error}"
                ) from None

    def answers_to(self, host: str) -> bool:
        """Any other name may be one that a web page has pointed here."""
        return (not self.tls and is_loopback(host)) or any(
            fnmatchcase(host, name) and host.count(".") == name.count(".") for name in self._names
        )

    @contextmanager
    def serving(self, app: Any) -> Iterator[str]:
        """Serve in the background, and yield the URL."""
        _allow_open_files()
        instance = _Server(
            (self._host, self._port),
            app,
            numthreads=16,
            max=MAX_THREADS + ALL_ADDRESSES * MAX_CONNECTIONS,
            server_name="pocl",
            request_queue_size=socket.SOMAXCONN,
            timeout=IDLE_SECONDS,
            shutdown_timeout=1,
        )
        instance.ssl_adapter = self._adapter
        try:
            instance.prepare()
        except OSError as error:
            raise Misconfigured(
                f"cannot listen on port {self._port} of {self._host}: stop what uses it,"
                f" or choose another address ({str(error).rpartition('] ')[2].rstrip(')')})"
            ) from None
        threading.Thread(target=instance.serve, name="listener", daemon=True).start()
        host = f"[{self._host}]" if ":" in self._host else self._host
        try:
            yield f"http{'s' if self.tls else ''}://{host}:{instance.bind_addr[1]}"
        finally:
            instance.stop()


def _allow_open_files() -> None:
    """Under the usual limit of 1,024, strangers' connections would leave none for the rest."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _certified_names(tls: Tls) -> list[str]:
    certificate = x509.load_pem_x509_certificate(tls.certificate.read_bytes())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    found = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return [str(name).lower() for name in found]


class _Adapter(BuiltinSSLAdapter):  # type: ignore[misc]
    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        """Cheroot shakes hands in its one accepting thread, which a silent client would hold."""
        wrapped = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return wrapped, {"wsgi.url_scheme": "https", "HTTPS": "on"}


class _Headers(dict[bytes, bytes]):
    def __setitem__(self, name: bytes, value: bytes) -> None:
        # A short header takes a hundred times its size in memory.
        if len(self) >= MAX_HEADERS:
            raise errors.MaxSizeExceeded
        # Given a negative length, cheroot reads without end.
        if name == b"Content-Length" and not value.isdigit():
            raise ValueError("Malformed Content-Length Header.")
        super().__setitem__(name, value)


class _Request(server.HTTPRequest):  # type: ignore[misc]
    def read_request_headers(self) -> bool:
        self.inheaders = _Headers()
        return bool(super().read_request_headers())

    def send_headers(self) -> None:
        """Cheroot reads what is left of a refused body in one piece, however large."""
        left = getattr(self.rfile, "remaining", 0)
        if self.chunked_read or left > MAX_REQUEST_BYTES:
            self.close_connection = True
        elif left:
            while self.rfile.read(_DRAINED_BYTES):
                pass
        super().send_headers()


class _Connection(server.HTTPConnection):  # type: ignore[misc]
    RequestHandlerClass = _Request

    def __init__(self, instance: "_Server", sock: socket.socket, makefile: Any) -> None:
        super().__init__(instance, sock, makefile)
        self.caller = self.wfile = Caller(sock, instance.timeout, instance.strangers)
        self.rfile.raw.readinto = self.caller.read_into
        # The kernel would take megabytes for a slow reader, which then seems to stand still.
        with suppress(AttributeError, OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)

    def communicate(self) -> bool:
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.version() is None:
            try:
                with self.caller.waiting():
                    self.socket.do_handshake()
            except OSError:
                return False
        keep_open = bool(super().communicate())
        self.caller.rest()
        return keep_open

    def close(self) -> None:
        self.server.strangers.forget(self.caller)
        super().close()


class _Gateway(wsgi.Gateway_10):  # type: ignore[misc]
    def get_environ(self) -> dict[str, Any]:
        return {**super().get_environ(), CALLER: self.req.conn.caller}


class _Server(wsgi.Server):  # type: ignore[misc]
    ConnectionClass = _Connection
    max_request_header_size = MAX_HEADER_BYTES
    keep_alive_conn_limit = MAX_THREADS
    expiration_interval = 0.2

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.gateway = _Gateway
        self.strangers = Strangers()

    def process_conn(self, conn: _Connection) -> None:
        """Called for a new connection, and for each later request on it."""
        # The apps' allowances count by this too.
        conn.remote_addr = group_address(conn.remote_addr)
        if not conn.caller.begin(conn.remote_addr):
            conn.close()
            return
        # Each member that waits for its turn holds a thread, so the pool grows with them.
        if self.requests.idle <= self.requests.qsize + 1:
            self.requests.grow(16)
        super().process_conn(conn)

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        log.log(level, "%s", msg, exc_info=traceback and not msg.startswith("socket.error"))
