"""Artifacts through admin apps."""

from functools import partial
from typing import IO

from pocl_ledger.artifacts import Receipted, check_digest, spool
from pocl_ledger.client import credentials, wire
from pocl_ledger.client.endpoint import RELAY_SECONDS, Endpoint
from pocl_ledger.client.failover import Admins
from pocl_ledger.errors import BadArtifact, Denied, Forbidden, NotFound, Unavailable
from pocl_ledger.identity import Identity


class HttpArtifacts(Receipted):
    def __init__(self, admins: Admins) -> None:
        super().__init__()
        self._admins = admins

    def _hand_in(self, digest: str, file: IO[bytes], lasting: bool) -> dict[str, bytes]:
        return self._admins.ask_signed(lambda endpoint, key: endpoint.upload(digest, file, key))

    def open(self, digest: str) -> IO[bytes]:
        return self._admins.patiently(self._find, check_digest(digest))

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
    return spool(digest, endpoint.download(digest, key, {wire.WARRANT: warrant}, RELAY_SECONDS))
