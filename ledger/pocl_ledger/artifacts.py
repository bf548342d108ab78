"""Bytes kept off the ledger under their SHA-256, and checked against it at every read."""

import hashlib
import io
import re
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from cachetools import LRUCache

from pocl_chaincode.calls import Body, Receipts, SubmitTask
from pocl_chaincode.receipts import find_artifacts
from pocl_chaincode.records import Task
from pocl_ledger.errors import BadArtifact, DamagedArtifact
from pocl_ledger.files import read_pieces, write_file
from pocl_ledger.identity import Identity

MAX_ARTIFACT_BYTES = 4 << 30
_IN_MEMORY = 16 << 20
_REMEMBERED = 64
"""Receipts are asked for right after their artifacts are stored."""


class Artifacts(ABC):
    """A place for artifacts. A new kind of place needs only `open` and `_keep`."""

    @abstractmethod
    def open(self, digest: str) -> IO[bytes]:
        """Raises `BadArtifact` if there is no good copy, or `Unavailable` if that is unknown."""

    @abstractmethod
    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        """Store a file that is known to have this hash."""

    def get(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def put(self, data: bytes | IO[bytes], *, lasting: bool = False) -> str:
        """Store bytes, or a file that is open at its start, and return their hash.

        On a network it returns once a majority of organisations hold them. In a folder, only what
        is `lasting` is safe from a loss of power.
        """
        file = io.BytesIO(data) if isinstance(data, bytes) else data
        digest = hash_file(file)
        self._keep(digest, file, lasting)
        file.seek(0)
        return digest

    def receive(self, digest: str, pieces: Iterable[bytes]) -> None:
        """Store a stream, safe from a loss of power, unless its hash turns out to be another."""
        with spool(digest, pieces) as file:
            self._keep(digest, file, lasting=True)

    def receipts(self, body: Body) -> Receipts:
        """For the artifacts that a call names, if they were just stored through here."""
        return {digest: self._receipts(digest) for digest in find_artifacts(body)}

    def _receipts(self, digest: str) -> dict[str, bytes]:
        return {}


class Receipted(Artifacts):
    """A store in which organisations sign for what is put."""

    def __init__(self) -> None:
        self._signed: LRUCache[str, dict[str, bytes]] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    @abstractmethod
    def _hand_in(self, digest: str, file: IO[bytes], lasting: bool) -> dict[str, bytes]:
        """Store it, and answer with each organisation's signature."""

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        signatures = self._hand_in(digest, file, lasting)
        with self._lock:
            self._signed[digest] = signatures

    def _receipts(self, digest: str) -> dict[str, bytes]:
        with self._lock:
            return self._signed.get(digest, {})


class ArtifactFolder(Artifacts):
    """Artifacts as files in one folder, each named by its hash."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        return self.folder / check_digest(digest)

    def list(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("?" * 64))

    def open(self, digest: str) -> IO[bytes]:
        try:
            return checked(self.path(digest).open("rb"), digest)
        except FileNotFoundError:
            raise BadArtifact(f"artifact {digest} is missing") from None

    def receive(self, digest: str, pieces: Iterable[bytes]) -> None:
        """Straight into the folder, so that a large artifact is written only once."""
        write_file(self.path(digest), _checking(pieces, digest), mode=0o600)

    def _keep(self, digest: str, file: IO[bytes], lasting: bool) -> None:
        write_file(self.path(digest), read_pieces(file), sync=lasting)


def check_digest(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", text):
        raise BadArtifact(f"{text[:80]!r} is not a SHA-256 in lower-case hexadecimal")
    return text


def hash_file(file: IO[bytes]) -> str:
    """The SHA-256 of the rest of a file. The file's position is left as it was."""
    start, digest = file.tell(), hashlib.sha256()
    for piece in read_pieces(file):
        digest.update(piece)
    file.seek(start)
    return digest.hexdigest()


def checked(file: IO[bytes], digest: str) -> IO[bytes]:
    if hash_file(file) != digest:
        file.close()
        raise DamagedArtifact(f"artifact {digest} does not match its hash")
    return file


def spool(digest: str, pieces: Iterable[bytes]) -> IO[bytes]:
    """A stream as a temporary file, if it has this hash."""
    with ExitStack() as unless_whole:
        file = unless_whole.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
        # `writelines` would take all into memory before it turned to the disk.
        for piece in _checking(pieces, digest):
            file.write(piece)
        unless_whole.pop_all()
    file.seek(0)
    return file


def _checking(pieces: Iterable[bytes], digest: str) -> Iterator[bytes]:
    """The same pieces, and then an error if their hash is another."""
    found = hashlib.sha256()
    for piece in pieces:
        found.update(piece)
        yield piece
    if found.hexdigest() != digest:
        raise DamagedArtifact(f"artifact {digest} does not match its hash")


def sign_submission(
    store: Artifacts, requester: Identity, task: Task, contents: Iterable[bytes]
) -> bytes:
    """Store a task's artifacts as the requester, and answer with the call that queues the task."""
    for artifact in contents:
        store.put(artifact, lasting=True)
    body = SubmitTask(task)
    return requester.sign(body, None, store.receipts(body))
