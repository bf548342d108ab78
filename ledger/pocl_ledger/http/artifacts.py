"""Artifacts through admin apps."""

import io
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import IO

from pocl_ledger.artifacts import Artifacts, checked
from pocl_ledger.errors import BadArtifact, Denied, Forbidden, NotFound, Unavailable
from pocl_ledger.files import PIECE
from pocl_ledger.http import credentials, wire
from pocl_ledger.http.endpoint import Endpoint
from pocl_ledger.http.failover import Admins
from pocl_ledger.identity import Identity

RELAY_SECONDS = 300
"""How long an admin app may take to move a large artifact to or from the others."""
_IN_MEMORY = 16 << 20


class HttpArtifacts(Artifacts):
    def __init__(self, admins: Admins) -> None:
        self._admins = admins

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        target = f"/v1/artifacts/{digest}" + ("?lasting=true" if lasting else "")
        size = file.seek(0, io.SEEK_END)
        wait = min(RELAY_SECONDS, size / PIECE)

        def upload(endpoint: Endpoint, key: Identity) -> None:
            file.seek(0)
            endpoint.ask(wire.Stored, "PUT", target, key, upload=file if size else None, wait=wait)

        self._admins.ask_any(lambda endpoint: self._admins.with_key(partial(upload, endpoint)))

    def open(self, digest: str) -> IO[bytes]:
        if not wire.is_digest(digest):
            raise BadArtifact(f"{digest[:80]!r} is not a SHA-256 in hexadecimal")
        return self._admins.patiently(lambda: self._find(digest))

    def _find(self, digest: str) -> IO[bytes]:
        """One admin app's word disqualifies no miner: all must say that there is nothing to get.

        An artifact that is withheld is bad too, since a miner may name one that is not its own.
        """
        doubt: Unavailable | None = None
        verdict = f"artifact {digest} is missing"
        for endpoint in self._admins.in_order():
            try:
                return self._admins.with_key(partial(_download, endpoint, digest))
            except Denied as error:
                verdict = str(error)
            except Unavailable as error:
                doubt = doubt or error
            except Forbidden as error:
                doubt = doubt or Unavailable(f"{endpoint.url}: {error}")
            except (NotFound, BadArtifact):
                pass
        raise doubt or BadArtifact(verdict)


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
