"""What a miner has trained in the current round, kept until the round is over."""

import logging
from pathlib import Path
from typing import Literal

import msgspec

from pocl_chaincode.encoding import Record, sha256
from pocl_ledger.files import write_file

log = logging.getLogger(__name__)


class Draft(Record, frozen=True):
    """One training, ready to be proposed in every contest that shares its start and data."""

    weights: bytes
    weights_hash: str
    norms: tuple[int, ...]
    validation_loss: int | None
    format: Literal[1] = 1


class Drafts:
    """With a folder, a draft is on disk before it is proposed, and so survives a crash."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._block = 0
        self._drafts: dict[str, Draft] = {}

    def turn_to(self, block: int) -> None:
        """Forget earlier rounds."""
        if block != self._block:
            self._block = block
            self._drafts.clear()
            for path in self._folder.glob("*.draft") if self._folder else ():
                if not path.name.startswith(f"{block}-"):
                    path.unlink()

    def get(self, key: str) -> Draft | None:
        """A damaged draft counts as none, since training again gives the same weights."""
        path = self._path(key)
        if key not in self._drafts and path and path.exists():
            checksum, _, saved = path.read_bytes().partition(b"\n")
            if checksum == sha256(saved).encode():
                self._drafts[key] = msgspec.msgpack.decode(saved, type=Draft)
            else:
                log.warning("%s is damaged, so it trains again", path)
                path.unlink()
        return self._drafts.get(key)

    def put(self, key: str, draft: Draft) -> None:
        if path := self._path(key):
            saved = msgspec.msgpack.encode(draft)
            write_file(path, b"%b\n%b" % (sha256(saved).encode(), saved), mode=0o600)
        self._drafts[key] = draft

    def _path(self, key: str) -> Path | None:
        return self._folder / f"{self._block}-{key}.draft" if self._folder else None
