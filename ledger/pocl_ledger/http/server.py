"""The WSGI server under the admin app, the miner and the aggregator."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from cheroot import server, wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from cryptography import x509

from pocl_ledger.configs import Tls
from pocl_ledger.errors import Misconfigured
from pocl_ledger.files import PIECE
from pocl_ledger.http.addresses import is_loopback, split_address
from pocl_ledger.http.wire import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

MAX_THREADS = 1_024
MAX_HEADER_BYTES = 32 << 10
IDLE_SECONDS = 15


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
        instance = _Server(
            (self._host, self._port),
            app,
            numthreads=16,
            max=MAX_THREADS,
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


class _Request(server.HTTPRequest):  # type: ignore[misc]
    def send_headers(self) -> None:
        """Cheroot reads what is left of a refused body in one piece, however large."""
        left = getattr(self.rfile, "remaining", 0)
        if self.chunked_read or left > MAX_REQUEST_BYTES:
            self.close_connection = True
        elif left:
            while self.rfile.read(PIECE):
                pass
        super().send_headers()


class _Connection(server.HTTPConnection):  # type: ignore[misc]
    RequestHandlerClass = _Request

    def communicate(self) -> bool:
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.version() is None:
            try:
                self.socket.do_handshake()
            except OSError as error:
                log.debug("no TLS handshake with %s: %s", self.remote_addr, error)
                return False
        return bool(super().communicate())


class _Server(wsgi.Server):  # type: ignore[misc]
    ConnectionClass = _Connection
    max_request_header_size = MAX_HEADER_BYTES
    keep_alive_conn_limit = MAX_THREADS
    expiration_interval = 0.2

    def process_conn(self, conn: _Connection) -> None:
        """Each member that waits for its turn holds a thread, so the pool grows with them."""
        if self.requests.idle <= self.requests.qsize + 1:
            self.requests.grow(16)
        super().process_conn(conn)

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        log.log(level, "%s", msg, exc_info=traceback and not msg.startswith("socket.error"))
