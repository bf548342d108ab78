"""Tables: fixing columns and classes from a sample, and reading any file into them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from pocl_learning.data.column_types import guess_type, holds_numbers, is_free_text, why_useless
from pocl_learning.data.dataset import Dataset, Inputs, draw_test
from pocl_learning.data.dates import fix_dates, read_dates
from pocl_learning.data.headers import Table, numbered, read_table
from pocl_learning.data.labels import are_quantities, class_indices, fix_classes
from pocl_learning.data.limits import MAX_CATEGORIES
from pocl_learning.data.names import MISSING_IN_FORMAT_1, choices, distinct, positions, quoted
from pocl_learning.data.numerals import are_missing, forms_of, read_numbers
from pocl_learning.data.reading import ColumnType, Reading
from pocl_learning.data.records import Array, Records
from pocl_learning.data.scaling import fit_scaling, moments, target_scaling
from pocl_learning.data.schema import Column, Schema
from pocl_learning.errors import BadInput

_log = logging.getLogger(__name__)

_CORRECT = "correct or empty the cell"
_CORRECT_OR_LIST = f"{_CORRECT}, or list the column under `categorical` or `ignore`"
# "None" and "-" are missing among numbers, but are fair names for a class.
_NO_LABEL = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null")


class _Label(NamedTuple):
    name: str
    classes: tuple[str, ...]
    unit: str


def source(path: Path, reading: Reading, seed: int) -> Dataset:
    table = read_source(path, reading)
    if reading.label is None:
        raise BadInput(
            f"{path}: set `label` to the column to predict, one of {choices(table.columns)}"
        )
    name = table.find(reading.label, "correct `label`")
    return make_dataset(path, drop_unlabelled(table, name), name, reading, seed)


def read_source(path: Path, reading: Reading) -> Table:
    named = [*filter(None, [reading.label]), *reading.ignore, *reading.categorical]
    return read_table(path, reading, [*named, *(reading.columns or ())])


def make_dataset(path: Path, table: Table, name: str, reading: Reading, seed: int) -> Dataset:
    """From a table whose rows all have a label, in the column `name`."""
    held = draw_test(path, len(table), seed)
    columns = _fix_columns(table, name, reading)
    classes = _classes(table, name, reading)
    label = _Label(name, classes, "" if classes else forms_of(table, name).unit)
    records = _records(table, columns, label, reading, _CORRECT_OR_LIST)
    test = records.take(held)
    schema = _schema(test, columns, label, reading)
    if not table.has_header:
        schema = msgspec.structs.replace(schema, row_width=len(table.columns))
    return Dataset(schema, records.take(~held), test)


def own(path: Path, schema: Schema, reading: Reading) -> Records:
    whole = _read_for(path, schema, reading, labelled=True)
    name = whole.find(schema.label or "", "add the labels under that name")
    table = drop_unlabelled(whole, name)
    label = _Label(name, schema.classes, schema.label_unit or "")
    records = _records(table, schema.columns, label, reading, _CORRECT)
    if table is whole:
        return records
    return replace(records, rows=np.searchsorted(whole.grid.lines, table.grid.lines) + 1)


def inputs(path: Path, schema: Schema, reading: Reading) -> Inputs:
    table = _read_for(path, schema, reading, labelled=False)
    x, _ = _encode(table, schema.columns, [], reading, _CORRECT)

    def column(name: str) -> list[str]:
        return list(table.columns[table.find(name, "correct its name")].to_pylist())

    return Inputs(x, "row", range(1, len(x) + 1), column)


def drop_unlabelled(table: Table, label: str) -> Table:
    """A few rows may lack their label. If many do, the gap more likely means something."""
    missing = positions(table.columns[label].to_pylist(), _NO_LABEL) >= 0
    if not missing.any():
        return table
    place, count = table.place(int(missing.argmax()), label), int(missing.sum())
    if 4 * count > len(table):
        raise BadInput(
            f"{place}: the record has no label, like {count:,} of all {len(table):,}; check"
            " `label`, or else give them one or remove them"
        )
    what = "is a row of units or has no label" if missing[0] else "has no label"
    _log.warning("%s: %s; %d such row(s) are skipped", place, what, count)
    return table.take(np.flatnonzero(~missing))


def stated_types(table: Table, reading: Reading) -> dict[str, ColumnType]:
    """The types that the options give, by the file's spelling of each name."""
    stated = (reading.columns or {}).items()
    types = {table.find(name, "correct `columns`"): kind for name, kind in stated}
    for name in reading.categorical:
        types[table.find(name, "correct `categorical`")] = "category"
    for name in reading.ignore:
        types[table.find(name, "correct `ignore`")] = "ignore"
    return types


def state_as_format_1(path: Path, reading: Reading) -> Reading:
    """A task of format 1 had a header, and took any column with text for categories."""
    reading = msgspec.structs.replace(reading, header=True)
    table = read_source(path, reading)
    types: dict[str, ColumnType] = {}
    for name, cells in table.columns.items():
        texts = cells.filter(~forms_of(table, name).plain).unique().to_pylist()
        numbers = all(text.lower() in MISSING_IN_FORMAT_1 for text in texts)
        types[name] = "number" if numbers else "category"
    of_text = types[table.find(reading.label or "", "correct `label`")] == "category"
    kind = reading.kind or ("classification" if of_text else None)
    return msgspec.structs.replace(reading, columns=types, kind=kind)


def _classes(table: Table, label: str, reading: Reading) -> tuple[str, ...]:
    """The classes in a label column, or none where it holds a quantity."""
    if reading.kind == "regression":
        return ()
    if not (reading.kind or reading.classes):
        if holds_numbers(table, label):
            # A doubtful decimal mark is refused later, when the other columns are there to see.
            decimal = reading.decimal or ("," if table.grid.separator == ";" else ".")
            cure = "correct it, or set `kind: classification`"
            column = label, forms_of(table, label).unit
            if are_quantities(read_numbers(table, [column], decimal, cure)[:, 0]):
                return ()
        elif is_free_text(table, label):
            raise BadInput(
                f"{table.grid.where}: the label {quoted(label)} differs in most rows;"
                " check `label`, or set `kind: classification`"
            )
    labels = table.columns[label].to_pylist()
    return fix_classes(f"{table.grid.where}, column {quoted(label)}", labels, reading)


def _read_for(path: Path, schema: Schema, reading: Reading, labelled: bool) -> Table:
    if not schema.columns:
        raise BadInput(
            f"{path}: is a table, but the task's records are arrays of the shape {schema.shape};"
            " give it a file of the task's own kind, or an .npz"
        )
    names = [schema.label or "", *(column.name for column in schema.columns)]
    table = read_table(path, reading, [*filter(None, names)], by_names=True)
    if table.has_header:
        return table
    if not schema.row_width:
        first = (cells[0].as_py() for cells in table.columns.values())
        raise BadInput(
            f"{table.grid.place(0)}: holds {choices(first)}, and none of the task's columns"
            f" ({choices(names)}); put a row that names every column above the records"
        )
    width = len(table.columns)
    if width == schema.row_width:
        return table
    if width == schema.row_width - 1 and not labelled:
        names = [name for name in numbered(schema.row_width) if name != schema.label]
        return replace(table, columns=dict(zip(names, table.columns.values(), strict=False)))
    raise BadInput(
        f"{path}: has no header and {width} columns, but the task's source had"
        f" {schema.row_width}; give it the same columns in the same order"
    )


def _fix_columns(table: Table, label: str, reading: Reading) -> list[Column]:
    stated = stated_types(table, reading)
    columns = []
    # In the file's order, since a model in plain Keras knows its inputs by position alone.
    for name in table.columns:
        if name == label or stated.get(name) == "ignore":
            continue
        where = f"{table.grid.where}, column {quoted(name)}"
        kind = stated.get(name) or guess_type(table, name)
        categories = _categories(table, name) if kind == "category" else ()
        if are_missing(table, name).all() and not (name in stated and categories):
            raise BadInput(f"{where}: has no values; fill it, or list it under `ignore`")
        if len(categories) > MAX_CATEGORIES or (
            categories and name not in stated and is_free_text(table, name)
        ):
            raise BadInput(
                f"{where}: holds {len(categories):,} different texts, as names and notes do; list"
                f" it under `ignore`, or under `categorical` (up to {MAX_CATEGORIES:,} values)"
            )
        if name not in stated and (reason := why_useless(table, name)):
            _log.warning("%s: %s; list it under `ignore`, or keep it in `columns`", where, reason)
        if kind == "category":
            columns.append(Column(name, categories, fill=-1.0))
        elif kind == "number":
            columns.append(Column(name, unit=forms_of(table, name).unit or UNSET))
        else:
            columns += fix_dates(table, name, kind)
    if not columns:
        alone = len(table.columns) == 1
        cure = "separate its columns with commas or tabs" if alone else "add some"
        raise BadInput(f"{table.grid.where}: has no column to learn from but the label; {cure}")
    return columns


def _categories(table: Table, name: str) -> tuple[str, ...]:
    texts, counts = table.columns[name].value_counts().flatten()
    return distinct(dict(zip(texts.tolist(), counts.tolist(), strict=True)))


def _schema(test: Records, columns: list[Column], label: _Label, reading: Reading) -> Schema:
    counts = np.array([len(column.categories) for column in columns])
    scaling = fit_scaling(test.x, unscaled=(counts > 0) | (reading.scaling == "none"))
    scaling["low"] = tuple(np.where(counts, 0.0, scaling["low"]).tolist())
    scaling["high"] = tuple(np.where(counts, counts - 1.0, scaling["high"]).tolist())
    means, _ = moments(test.x)
    target_offset, target_scale = target_scaling(test.y, label.classes)
    return Schema(
        shape=(len(columns),),
        dtype="float32",
        classes=label.classes,
        target_offset=target_offset,
        target_scale=target_scale,
        columns=tuple(
            column if column.categories else msgspec.structs.replace(column, fill=float(mean))
            for column, mean in zip(columns, means, strict=True)
        ),
        label=label.name,
        label_unit=label.unit or UNSET,
        **scaling,
    )


def _records(
    table: Table, columns: Sequence[Column], label: _Label, reading: Reading, cure: str
) -> Records:
    name, classes, unit = label
    x, targets = _encode(table, columns, [] if classes else [(name, unit)], reading, cure)
    if classes:
        labels = table.columns[name].to_pylist()
        y = class_indices(labels, classes, lambda row: table.place(row, name))
    else:
        y = targets[:, 0].copy()
        table.refuse(name, np.isnan(y), "is no label; write one, or empty the cell to skip the row")
    cells = {name: column.combine_chunks() for name, column in table.columns.items()}
    return Records(x, y, cells=cells)


def _encode(
    table: Table,
    columns: Sequence[Column],
    targets: list[tuple[str, str]],
    reading: Reading,
    cure: str,
) -> tuple[Array, Array]:
    """The model's inputs, and the `targets` columns, whose numbers share their decimal mark."""
    names = [table.find(column.name, "add it, empty if need be") for column in columns]
    numeric = [at for at, column in enumerate(columns) if not (column.categories or column.part)]
    wanted = [(names[at], columns[at].unit or "") for at in numeric]
    numbers = read_numbers(table, wanted + targets, reading.decimal, cure)
    x = np.empty((len(table), len(columns)), np.float32)
    x[:, numeric] = numbers[:, : len(numeric)]
    dates: dict[str, list[int]] = {}
    for at, column in enumerate(columns):
        if column.part:
            dates.setdefault(names[at], []).append(at)
        elif column.categories:
            x[:, at] = _category_indices(table, names[at], column.categories)
    for name, places in dates.items():
        x[:, places] = read_dates(table, name, [columns[at] for at in places])
    return x, numbers[:, len(numeric) :]


def _category_indices(table: Table, name: str, categories: tuple[str, ...]) -> Array:
    """An unknown category is no error: a miner's site or product may be new to the task."""
    cells = table.columns[name]
    coded = cells.combine_chunks().dictionary_encode()
    indices = positions(coded.dictionary.tolist(), categories)[coded.indices.to_numpy()]
    if (unknown := (indices < 0) & ~are_missing(table, name)).any():
        row = int(unknown.argmax())
        _log.warning(
            "%s: %s is none of the task's categories (%s); %d such cell(s) count as empty",
            table.place(row, name),
            quoted(cells[row].as_py()),
            choices(categories),
            unknown.sum(),
        )
    return np.where(indices < 0, np.nan, indices)
