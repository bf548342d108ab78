"""A miner's data: its own files, or its share of a task's data set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Dealing, Task
from pocl_learning.data.records import Records
from pocl_learning.data.schema import Schema
from pocl_learning.data.segments import Segment, withhold
from pocl_learning.data.sources import BUILT_IN, Reading, load_own, load_records, load_source
from pocl_learning.data.splits import deal
from pocl_learning.errors import BadInput
from pocl_learning.training import Training
from pocl_ledger.artifacts import Artifacts


class Unable(Exception):
    """Why a miner declines a contest. It goes on the ledger, so it must not quote any data."""


class NoPart(Unable):
    """The miner has no data that the task can use, so it is not one of those who take part."""


def derive_seed(*sources: object) -> int:
    return int(digest(*sources)[:15], 16)


@dataclass
class LocalData:
    load: Callable[[Task, Schema], Records]
    segments: Mapping[str, Segment] = field(default_factory=dict)
    private: bool = False
    """No record may leave the miner."""
    _loaded: tuple[str, Records] | None = None

    def records(self, task: Task, schema: Schema, withheld: Sequence[str]) -> Records:
        """All that the miner may train or judge on, while it withholds some segments."""
        if self.private and task.sends_records:
            raise NoPart("its records stay home, and the task judges by records")
        if unknown := [name for name in withheld if name not in self.segments]:
            raise Unable(f"it has no segment {unknown[0]}, so it cannot apply its partial rule")
        if self._loaded is None or self._loaded[0] != task.name:
            try:
                self._loaded = task.name, self.load(task, schema)
            except BadInput as error:
                raise NoPart("its data does not fit the task; see its log") from error
        try:
            records = withhold(self._loaded[1], [self.segments[name] for name in withheld], schema)
        except BadInput as error:
            raise Unable("it cannot apply its partial rule") from error
        if not len(records):
            raise Unable("it has no records")
        return records


def own_files(
    path: Path, reading: Reading, segments: Mapping[str, Segment], *, share_records: bool = False
) -> LocalData:
    return LocalData(lambda _, schema: load_own(path, schema, reading), segments, not share_records)


def dealt_share(miner: str, artifacts: Artifacts, segments: Mapping[str, Segment]) -> LocalData:
    """For a miner that brings no data: its share of what the task deals out."""

    def load(task: Task, schema: Schema) -> Records:
        if task.data is None or miner not in task.data.shares:
            raise NoPart("it has no data of its own, and the task deals it no share")
        if task.data.source in BUILT_IN:
            records = load_source(task.data.source, Reading(), task.seed).train
        else:
            records = load_records(artifacts.get(task.data.source), schema)
        return deal_shares(records, task.data, task)[miner]

    return LocalData(load, segments)


def deal_shares(records: Records, dealing: Dealing, task: Task) -> dict[str, Records]:
    """Every listed miner gets a share, so that one miner's own files move nobody else's."""
    return deal(
        records,
        sorted(dealing.shares.items()),
        split=dealing.split,
        alpha=dealing.alpha,
        samples=dealing.samples,
        validation=msgspec.convert(task.training, Training).validation,
        seed=task.seed,
    )
