"""Artifacts through admin apps."""

import io
from functools import partial

from pocl_chaincode.encoding import sha256
from pocl_ledger.artifacts import checked
from pocl_ledger.errors import BadArtifact, Forbidden, NotFound, Unavailable
from pocl_ledger.http import credentials, wire
from pocl_ledger.http.endpoint import Denied, Endpoint
from pocl_ledger.http.failover import Admins
from pocl_ledger.identity import Identity

RELAY_SECONDS = 300
"""How long an admin app may take to move a large artifact to or from the others."""


class HttpArtifacts:
    def __init__(self, admins: Admins) -> None:
        self._admins = admins

    def put(self, data: bytes, *, lasting: bool = False) -> str:
        digest = sha256(data)
        target = f"/v1/artifacts/{digest}" + ("?lasting=true" if lasting else "")
        wait = min(RELAY_SECONDS, len(data) / wire.PIECE)

        def upload(endpoint: Endpoint, key: Identity) -> None:
            source = io.BytesIO(data) if data else None
            endpoint.ask(wire.Stored, "PUT", target, key, upload=source, wait=wait)

        self._admins.ask_any(lambda endpoint: self._admins.with_key(partial(upload, endpoint)))
        return digest

    def get(self, digest: str) -> bytes:
        if not wire.is_digest(digest):
            raise BadArtifact(f"{digest[:80]!r} is not a SHA-256 in hexadecimal")
        return self._admins.patiently(lambda: self._find(digest))

    def _find(self, digest: str) -> bytes:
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


def _download(endpoint: Endpoint, digest: str, key: Identity) -> bytes:
    organisation = endpoint.organisation or endpoint.ask(wire.Health, "GET", "/health").organisation
    warrant = credentials.sign(key, credentials.warrant_statement(organisation, digest))
    data = io.BytesIO()
    data.writelines(endpoint.download(digest, key, {wire.WARRANT: warrant}, RELAY_SECONDS))
    return checked(data.getvalue(), digest)
