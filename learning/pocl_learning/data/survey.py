"""A first reading of an unknown table, which settles all that its options leave open."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from pocl_learning.data.column_types import guess_type, why_useless
from pocl_learning.data.dataset import Dataset
from pocl_learning.data.headers import Table
from pocl_learning.data.names import choices, fold, quoted
from pocl_learning.data.reading import ColumnType, Reading
from pocl_learning.data.schema import Column
from pocl_learning.data.tables import drop_unlabelled, make_dataset, read_source, stated_types
from pocl_learning.errors import BadInput

_LABEL_NAMES = ("label", "target", "class", "y", "outcome", "diagnosis")


class Survey(NamedTuple):
    dataset: Dataset
    reading: Reading
    """With the label, and the type of every other column."""
    notes: dict[str, str]
    """What there is to say about a column: why it is left out, or what became of it."""


def survey_table(path: Path, reading: Reading, seed: int) -> Survey:
    table = read_source(path, reading)
    if reading.label is not None:
        label = table.find(reading.label, "correct the label's name")
        return _survey(path, table, label, reading, seed)
    keys, stated = {fold(name): name for name in table.columns}, stated_types(table, reading)
    if "x" in keys and fold([*table.columns][-1]) != "y":
        keys.pop("y", None)  # a coordinate
    if named := [keys[key] for key in _LABEL_NAMES if key in keys]:
        return _survey(path, table, named[0], reading, seed)
    usable = (n for n in reversed(table.columns) if n not in stated and not why_useless(table, n))
    label = next(usable, [*table.columns][-1])
    try:
        return _survey(path, table, label, reading, seed)
    except BadInput as error:
        raise BadInput(
            f"{error}. The label {quoted(label)} was a guess; name another with --label"
        ) from error


def _survey(path: Path, table: Table, label: str, reading: Reading, seed: int) -> Survey:
    table = drop_unlabelled(table, label)
    stated = stated_types(table, reading)
    types: dict[str, ColumnType] = {}
    notes = {}
    for name in table.columns:
        if name == label:
            continue
        if name in stated:
            types[name], notes[name] = stated[name], "as you asked"
        elif reason := why_useless(table, name):
            types[name], notes[name] = "ignore", reason
        else:
            types[name] = guess_type(table, name)
    reading = msgspec.structs.replace(
        reading, label=label, columns=types, ignore=(), categorical=(), header=table.has_header
    )
    dataset = make_dataset(path, table, label, reading, seed)
    inputs: dict[str, list[Column]] = {}
    for column in dataset.schema.columns:
        inputs.setdefault(column.name, []).append(column)
        if column.order:
            types[column.name] = "date-dmy" if column.order == "dmy" else "date-mdy"
    notes |= {name: _describe(columns) for name, columns in inputs.items()}
    return Survey(dataset, msgspec.structs.replace(reading, sheet=table.grid.sheet), notes)


def _describe(columns: list[Column]) -> str:
    first = columns[0]
    if first.part:
        return "as " + ", ".join(str(column.part) for column in columns)
    if first.categories:
        more = len(first.categories) - 4
        return choices(first.categories[:4]) + (f" and {more:,} more" if more > 0 else "")
    if first.unit == "%":
        return "12% is 0.12"
    return f"in {first.unit}" if first.unit else ""
