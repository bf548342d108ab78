"""A participant's name and Ed25519 key."""

import secrets
from pathlib import Path
from typing import Literal, Self

import msgspec
from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from pocl_chaincode.calls import SIGNATURE, Body, Call, Receipts
from pocl_chaincode.encoding import Key, Name, Record, digest, encode
from pocl_chaincode.receipts import receipt_message
from pocl_chaincode.records import Member, Role
from pocl_ledger.errors import LedgerError
from pocl_ledger.files import write_file


class _KeyFile(Record, frozen=True):
    format: Literal[1]
    network: Name
    name: Name
    seed: Key


class Identity:
    """Signs calls for one participant of one network."""

    def __init__(self, network: str, name: str, seed: bytes | None = None) -> None:
        self.network = network
        self.name = name
        self._seed = seed or secrets.token_bytes(32)
        public, self._private = crypto_sign_seed_keypair(self._seed)
        self.key = public.hex()

    def __repr__(self) -> str:
        return f"Identity({self.network!r}, {self.name!r})"

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=_KeyFile)
        except (OSError, msgspec.DecodeError) as error:
            raise LedgerError(f"{path} is not a key file that this pocl reads: {error}") from None
        return cls(saved.network, saved.name, bytes.fromhex(saved.seed))

    def save(self, path: Path) -> None:
        """Write the key for its owner's eyes only. A key that is already there is never lost."""
        if path.exists():
            raise LedgerError(f"{path} already holds a key: move it, or choose another name")
        write_file(path, encode(_KeyFile(1, self.network, self.name, self._seed.hex())), mode=0o600)

    def named(self, name: str) -> "Identity":
        """The same key, signing under another name."""
        return Identity(self.network, name, self._seed)

    def sign(self, body: Body, nonce: str | None = None, receipts: Receipts | None = None) -> bytes:
        """Make a call. With the same nonce and body it is the same call, and counts once."""
        nonce = secrets.token_hex(8) if nonce is None else nonce
        call = Call(self.network, self.name, self.key, nonce, body, 1, receipts or {})
        return self.sign_bytes(encode(call))

    def sign_receipt(self, member: str, artifact: str) -> bytes:
        """A governor's word that a member stored an artifact with its organisation."""
        return self.sign_bytes(receipt_message(self.network, member, artifact))[:SIGNATURE]

    def sign_bytes(self, message: bytes) -> bytes:
        """The signature, followed by the message."""
        return crypto_sign(message, self._private)

    def secret(self, purpose: str) -> str:
        """A secret that only this key's owner can know, and that survives a restart."""
        return digest("secret", purpose, self._seed)

    def member(
        self, role: Role, organisation: str | None = None, attributes: dict[str, str] | None = None
    ) -> Member:
        return Member(self.name, role, self.key, organisation, attributes or {})
