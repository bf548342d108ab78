"""Bytes kept off the ledger under their SHA-256, and checked against it at every read."""

import hashlib
import io
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO

from pocl_ledger.errors import BadArtifact
from pocl_ledger.files import read_pieces, write_file

MAX_ARTIFACT_BYTES = 4 << 30


class Artifacts(ABC):
    @abstractmethod
    def open(self, digest: str) -> IO[bytes]:
        """Raises `BadArtifact` if there is no good copy, or `Unavailable` if that is unknown."""

    @abstractmethod
    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None: ...

    def get(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def put(self, data: bytes | IO[bytes], *, lasting: bool = False) -> str:
        """Store bytes, or a file that is open at its start, and return their hash.

        `lasting` is for what the network cannot do without, such as a model: it returns only once
        the bytes are safe from the loss of any minority of organisations.
        """
        file = io.BytesIO(data) if isinstance(data, bytes) else data
        digest = hash_file(file)
        self._keep(digest, file, lasting)
        file.seek(0)
        return digest


class ArtifactFolder(Artifacts):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise BadArtifact(f"{digest[:80]!r} is not a SHA-256 in hexadecimal")
        return self.folder / digest

    def list(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("?" * 64))

    def open(self, digest: str) -> IO[bytes]:
        try:
            return checked(self.path(digest).open("rb"), digest)
        except FileNotFoundError:
            raise BadArtifact(f"artifact {digest} is missing") from None

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        write_file(self.path(digest), read_pieces(file), sync=lasting)


def hash_file(file: IO[bytes]) -> str:
    """Of what lies ahead in a file, which stays where it is."""
    start, digest = file.tell(), hashlib.sha256()
    for piece in read_pieces(file):
        digest.update(piece)
    file.seek(start)
    return digest.hexdigest()


def checked(file: IO[bytes], digest: str) -> IO[bytes]:
    if hash_file(file) != digest:
        file.close()
        raise BadArtifact(f"artifact {digest} does not match its hash")
    return file
