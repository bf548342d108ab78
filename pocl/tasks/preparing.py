"""From what a requester writes to a task on the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from pocl.documents import Document, suggest
from pocl_chaincode.encoding import (
    Count,
    Name,
    Options,
    Positive,
    Record,
    billionths,
    sha256,
    whole_billionths,
)
from pocl_chaincode.records import Dealing, Judging, Stopping, Task
from pocl_learning.data.reading import Reading
from pocl_learning.errors import BadInput
from pocl_learning.methods import Method
from pocl_learning.training import Training

if TYPE_CHECKING:
    from pocl_learning.data.dataset import Dataset


S = TypeVar("S", bound=msgspec.Struct)


class StoppingSection(Record, frozen=True):
    by: Literal["loss", "change"] = "loss"
    threshold: Annotated[float, Meta(ge=0, le=1e299)] = 0.0
    patience: Positive = 3


class TaskSection(Training, frozen=True, kw_only=True):
    """The `task:` block. How each miner trains is part of it."""

    model: str = "mlp"
    rounds: Annotated[int, Meta(ge=1, le=1_000_000)] = 5
    aggregation: str | Method | None = None
    """By default, the protocol's."""
    local_prior: bool = True
    judging: Judging | None = None
    test_records: Annotated[int, Meta(ge=1, le=10_000)] = 50
    stopping: StoppingSection | None = None


class DataSection(Reading, frozen=True, kw_only=True):
    """The `data:` block. How a file is read is part of it."""

    source: str = "digits"
    split: Literal["iid", "dirichlet"] = "iid"
    alpha: Annotated[float, Meta(gt=0, le=1e6)] = 0.5
    samples: Positive | None = None
    evaluate: bool = True
    """Hand the aggregators the test set, so that they report each model's metrics."""
    publish: bool = False
    """On a network, hand the training records to the miners that bring no data."""


class TaskFile(Record, frozen=True, kw_only=True):
    name: Name | None = None
    seed: Count = 0
    task: TaskSection = TaskSection()
    data: DataSection = DataSection()


@dataclass(frozen=True)
class Prepared:
    """A task, checked and ready. Its artifacts must be stored before it is submitted."""

    task: Task
    artifacts: list[bytes]
    dataset: "Dataset"
    dealing: Dealing


def prepare_task(
    file: TaskFile,
    document: Document,
    name: str,
    shares: Mapping[str, float],
    *,
    own_files: bool = False,
    as_format_1: bool = False,
) -> Prepared:
    """Read the data and draft the model. `own_files` says that some miner is known to bring any.

    A table keeps its file's order of columns, unless the model is an exported one, which has its
    own. `as_format_1` gives the task that a run of that format began with, so that it can resume.
    """
    from pocl_learning import models
    from pocl_learning.data.names import distinct
    from pocl_learning.data.sources import BUILT_IN, dump_records, is_table, load_source
    from pocl_learning.prior import task_prior
    from pocl_learning.weights import packing

    section, data = file.task, file.data
    method = _read_method(section, document)
    public = data.source in BUILT_IN
    source = data.source if public else document.locate(data.source)
    if isinstance(source, Path) and not source.exists():
        cure = f"give a path, or a built-in name: {suggest(data.source, list(BUILT_IN))}"
        document.refuse("data.source", f"there is no {source}; {cure}")
    if section.stopping and section.stopping.by == "loss" and not data.evaluate:
        document.refuse("task.stopping", "stopping by loss needs data.evaluate; or stop by change")
    reading = _part(data, Reading)
    if as_format_1 and isinstance(source, Path) and is_table(source):
        from pocl_learning.data.tables import state_as_format_1

        reading = state_as_format_1(source, reading)
    dataset = load_source(source, reading, file.seed)
    model = document.locate(section.model) if Path(section.model).suffix else section.model
    if as_format_1:
        dataset = dataset.with_column_order(distinct(c.name for c in dataset.schema.columns))
    elif isinstance(model, Path):
        dataset = dataset.with_column_order(models.exported_columns(model))
    schema = dataset.schema
    if section.local_prior and schema.classes and not as_format_1:
        prior = task_prior(dataset.train.y, len(schema.classes))
        dataset = dataset._replace(schema=msgspec.structs.replace(schema, prior=prior))
    try:
        stated = None if as_format_1 else reading
        blueprint, weights = models.draft(model, dataset.schema, file.seed, stated)
    except BadInput as error:
        document.refuse("task.model", str(error))

    artifacts = [blueprint.dump(), packing.dump(weights)]
    test_set = dump_records(dataset.test) if data.evaluate and len(dataset.test) else None
    # Miners read a built-in data set for themselves, unless it must be read in a special way.
    by_name = public and reading == Reading()
    train_set = dump_records(dataset.train) if (public or data.publish) and not by_name else None
    dealing = Dealing(
        data.source if by_name else sha256(train_set or b""),
        dict(shares),
        data.split,
        data.alpha,
        data.samples,
    )
    stopping, figure = section.stopping, whole_billionths if as_format_1 else billionths
    task = Task(
        name=name,
        blueprint=sha256(artifacts[0]),
        weights=sha256(artifacts[1]),
        sizes=tuple(max(1, weights[key].size) for key in sorted(weights)),
        rounds=section.rounds,
        seed=file.seed,
        judging=section.judging or ("records" if public and not own_files else "models"),
        test_records=section.test_records,
        training=msgspec.to_builtins(_part(section, Training)),
        method=_write_method(method, as_format_1),
        data=dealing if by_name or train_set else None,
        test_set=sha256(test_set) if test_set else None,
        stopping=Stopping(stopping.by, figure(stopping.threshold), stopping.patience)
        if stopping
        else None,
    )
    return Prepared(task, artifacts + [a for a in (test_set, train_set) if a], dataset, dealing)


def _read_method(section: TaskSection, document: Document) -> Method | None:
    if not isinstance(section.aggregation, str):
        return section.aggregation
    try:
        return msgspec.convert({"name": section.aggregation}, Method)
    except msgspec.ValidationError as error:
        document.refuse("task.aggregation", str(error).partition(" - at ")[0])


def _write_method(method: Method | None, as_format_1: bool) -> Options:
    """Format 1 stored only what the file stated, and no name for `fedavg`."""
    if method is None:
        return {}
    return dict(msgspec.to_builtins(method)) if as_format_1 else method.as_stored()


def _part(whole: S, kind: type[S]) -> S:
    return kind(**{name: getattr(whole, name) for name in kind.__struct_fields__})
