"""What a miner has trained and drawn in the current round, kept until the round is over."""

import logging
from itertools import chain
from pathlib import Path
from typing import IO, Literal, NamedTuple

import msgspec

from pocl_chaincode.calls import Vote
from pocl_chaincode.encoding import Figure, Record, encode, sha256
from pocl_learning.data.records import Records
from pocl_learning.weights import packing
from pocl_learning.weights.tensors import Weights
from pocl_ledger.artifacts import hash_file
from pocl_ledger.files import read_pieces, write_file

log = logging.getLogger(__name__)

_MAX_LINE = 64 << 20


class Claims(Record, frozen=True):
    """What a miner says about its weights before it shows them."""

    weights_hash: str
    norms: tuple[int, ...]
    validation_loss: Figure | None
    format: Literal[1] = 1


class Draft(NamedTuple):
    """One training, ready to be proposed in every contest that shares its start and data."""

    claims: Claims
    weights: Weights
    """Empty if the training diverged."""


class Drafts:
    """With a folder, a draft is on disk before it is proposed, and so survives a crash."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._block = 0
        self._drafts: dict[str, Draft] = {}
        self.test_records: dict[tuple[int, tuple[str, ...]], Records] = {}
        """Its test records, by step and withheld segments. They can always be drawn again."""
        self.votes: dict[str, Vote] = {}
        """Its ballots, by contest."""

    def turn_to(self, block: int) -> None:
        """Forget earlier rounds."""
        if block != self._block:
            self._block = block
            self._drafts.clear()
            self.test_records.clear()
            self.votes.clear()
            for path in self._folder.glob("*.draft") if self._folder else ():
                if not path.name.startswith(f"{block}-"):
                    path.unlink()

    def get(self, key: str) -> Draft | None:
        """A damaged draft counts as none, since training again gives the same weights."""
        path = self._path(key)
        if key not in self._drafts and path and path.exists():
            if draft := _read(path.open("rb")):
                self._drafts[key] = draft
            else:
                log.warning("%s is damaged, so it trains again", path)
                path.unlink()
        return self._drafts.get(key)

    def put(self, key: str, claims: Claims, weights: IO[bytes]) -> None:
        """A file has a line with a checksum, one with the claims, and then the weights."""
        if path := self._path(key):
            line = encode(claims) + b"\n"
            head = sha256(line).encode(), b"\n", line
            write_file(path, chain(head, read_pieces(weights)), mode=0o600)
            weights.seek(0)
        self._drafts[key] = Draft(claims, packing.read(weights))

    def _path(self, key: str) -> Path | None:
        return self._folder / f"{self._block}-{key}.draft" if self._folder else None


def _read(file: IO[bytes]) -> Draft | None:
    checksum, line = file.readline(_MAX_LINE), file.readline(_MAX_LINE)
    if checksum.strip() == sha256(line).encode():
        claims = msgspec.json.decode(line, type=Claims)
        if hash_file(file) == claims.weights_hash:
            return Draft(claims, packing.read(file))
    file.close()
    return None
