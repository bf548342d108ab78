"""Bytes kept off the ledger under their SHA-256, and checked against it at every read."""

import re
from pathlib import Path
from typing import Protocol

from pocl_chaincode.encoding import sha256
from pocl_ledger.errors import BadArtifact
from pocl_ledger.files import write_file

MAX_ARTIFACT_BYTES = 4 << 30


class Artifacts(Protocol):
    def put(self, data: bytes, *, lasting: bool = False) -> str:
        """Store bytes and return their hash.

        `lasting` is for what the network cannot do without, such as a model: it returns only once
        the bytes are safe from the loss of any minority of organisations.
        """

    def get(self, digest: str) -> bytes:
        """Raises `BadArtifact` if there is no good copy, or `Unavailable` if that is unknown."""


class ArtifactFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise BadArtifact(f"{digest[:80]!r} is not a SHA-256 in hexadecimal")
        return self.folder / digest

    def list(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("?" * 64))

    def put(self, data: bytes, *, lasting: bool = False) -> str:
        digest = sha256(data)
        write_file(self.path(digest), data, sync=lasting)
        return digest

    def get(self, digest: str) -> bytes:
        try:
            return checked(self.path(digest).read_bytes(), digest)
        except FileNotFoundError:
            raise BadArtifact(f"artifact {digest} is missing") from None


def checked(data: bytes, digest: str) -> bytes:
    if sha256(data) != digest:
        raise BadArtifact(f"artifact {digest} does not match its hash")
    return data
