"""Artifacts through admin apps."""

import io
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import IO

from pocl_ledger.artifacts import Receipted, checked
from pocl_ledger.client import credentials, wire
from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.client.failover import Admins
from pocl_ledger.errors import BadArtifact, Denied, Forbidden, NotFound, Unavailable
from pocl_ledger.files import PIECE
from pocl_ledger.identity import Identity

RELAY_SECONDS = 300
"""How long an admin app may take to move a large artifact to or from the others."""
_IN_MEMORY = 16 << 20


class HttpArtifacts(Receipted):
    def __init__(self, admins: Admins) -> None:
        super().__init__()
        self._admins = admins

    def _hand_in(self, digest: str, file: IO[bytes], lasting: bool) -> dict[str, bytes]:
        target = f"/v1/artifacts/{digest}"
        size = file.seek(0, io.SEEK_END)
        wait = min(RELAY_SECONDS, size / PIECE)

        def upload(endpoint: Endpoint, key: Identity) -> dict[str, bytes]:
            file.seek(0)
            source = file if size else None
            return endpoint.ask(wire.Stored, "PUT", target, key, upload=source, wait=wait).receipts

        return self._admins.ask_any(lambda admin: self._admins.with_key(partial(upload, admin)))

    def open(self, digest: str) -> IO[bytes]:
        if not wire.is_digest(digest):
            raise BadArtifact(f"{digest[:80]!r} is not a SHA-256 in hexadecimal")
        return self._admins.patiently(lambda: self._find(digest))

    def _find(self, digest: str) -> IO[bytes]:
        """One admin app's word is not enough: all must say that there is nothing to get."""
        doubt: Unavailable | None = None
        denial: Denied | None = None
        for endpoint in self._admins.in_order():
            try:
                return self._admins.with_key(partial(_download, endpoint, digest))
            except Denied as error:
                denial = error
            except Unavailable as error:
                doubt = doubt or error
            except Forbidden as error:
                doubt = doubt or Unavailable(f"{endpoint.url}: {error}")
            except (NotFound, BadArtifact):
                pass
        raise doubt or denial or BadArtifact(f"artifact {digest} is missing")


def _download(endpoint: Endpoint, digest: str, key: Identity) -> IO[bytes]:
    organisation = endpoint.organisation or endpoint.ask(wire.Health, "GET", "/health").organisation
    warrant = credentials.sign(key, credentials.warrant_statement(organisation, digest))
    with ExitStack() as unless_whole:
        file = unless_whole.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
        # `writelines` would take all into memory before it turned to the disk.
        for piece in endpoint.download(digest, key, {wire.WARRANT: warrant}, RELAY_SECONDS):
            file.write(piece)
        unless_whole.pop_all()
    file.seek(0)
    return checked(file, digest)
