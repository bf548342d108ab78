"""A site's priors, kept in its own folder for when its models are used."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from pocl_chaincode.encoding import Record, digest, encode
from pocl_chaincode.records import Round, Task, Track
from pocl_chaincode.tables import LINK, PROGRESS, TASK
from pocl_chaincode.terms import TERMS
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_ledger.files import write_file
from pocl_ledger.ledger import Ledger


class _Prior(Record, frozen=True):
    offset: tuple[float, ...]
    format: Literal[1] = 1


class Priors:
    """There is one for each task and each set of segments that the miner withheld."""

    def __init__(self, miner_folder: Path) -> None:
        self._folder = miner_folder / "priors"

    def keep(self, task: Task, withheld: Sequence[str], offset: Array) -> None:
        path, text = self._path(task, withheld), encode(_Prior(tuple(offset.tolist())))
        if not path.exists() or path.read_bytes() != text:
            write_file(path, text, mode=0o600)

    def find(self, ledger: Ledger, round: Round, track: Track, miner: str) -> Array | None:
        """The offset that goes with the miner's model, if it is here."""
        withheld = ledger.need(LINK, track.contest).roster.get(miner, ())
        path = self._path(ledger.need(TASK, round.task), withheld)
        try:
            return np.array(msgspec.json.decode(path.read_bytes(), type=_Prior).offset, np.float32)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise BadInput(f"{path} is damaged, or from a newer pocl: {error}") from None

    def _path(self, task: Task, withheld: Sequence[str]) -> Path:
        return self._folder / f"{digest(task.name, task.blueprint, withheld)[:32]}.json"


def takes_prior(ledger: Ledger, round: Round, track: Track, schema: Schema) -> bool:
    """Whether the track's model was trained to have a site's prior added."""
    eras = [era for era in ledger.need(PROGRESS, round.task).eras if era.start <= track.step]
    return bool(schema.prior) and TERMS[eras[-1].protocol].local_prior
