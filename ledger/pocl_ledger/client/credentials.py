"""How a request proves who sent it: `Pocl NAME KEY TIME SIGNATURE`.

The signature covers a statement of what is asked, and of whom. No signed message here is JSON, so
none can pass for a call, nor a call for one of them.
"""

import re
import time
from dataclasses import dataclass

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from pocl_chaincode.calls import SIGNATURE
from pocl_chaincode.encoding import encode, sha256
from pocl_ledger.errors import LedgerError
from pocl_ledger.identity import Identity

LIFE_SECONDS = 60

Statement = tuple[str, ...]

_FORM = re.compile(
    r"Pocl ([A-Za-z0-9][A-Za-z0-9._-]{0,63}) ([0-9a-f]{64}) ([0-9]{1,12}) ([0-9a-f]{128})"
)


class Unproven(LedgerError):
    """A request does not show who sent it."""


@dataclass(frozen=True)
class Signer:
    """Who holds a key, and the name that they claim. Only the ledger knows if it is theirs."""

    name: str
    key: str


def request_statement(host: str, method: str, target: str, body: bytes) -> Statement:
    """The host is named, so that one admin app cannot show the request to another."""
    return "request", host, method, target, sha256(body)


def warrant_statement(organisation: str, digest: str) -> Statement:
    return "warrant", organisation, digest


def sign(identity: Identity, statement: Statement) -> str:
    now = int(time.time())
    signed = identity.sign_bytes(_message(identity.network, identity.name, now, statement))
    return f"Pocl {identity.name} {identity.key} {now} {signed[:SIGNATURE].hex()}"


def verify(credential: str | None, network: str, statement: Statement) -> Signer:
    found = _FORM.fullmatch(credential or "")
    if not found:
        raise Unproven("sign the request with a member's key: `Pocl NAME KEY TIME SIGNATURE`")
    name, key, when, signature = found.groups()
    message = _message(network, name, int(when), statement)
    try:
        crypto_sign_open(bytes.fromhex(signature) + message, bytes.fromhex(key))
    except BadSignatureError:
        raise Unproven(f"the signature is not for this request to network {network}") from None
    if (gap := abs(time.time() - int(when))) > LIFE_SECONDS:
        raise Unproven(
            f"the request was signed {gap:.0f} s from this server's time, and {LIFE_SECONDS} s is"
            " the limit: set the clock right"
        )
    return Signer(name, key)


def _message(network: str, name: str, when: int, statement: Statement) -> bytes:
    return b"pocl http 1\n" + encode([network, name, when, *statement])
