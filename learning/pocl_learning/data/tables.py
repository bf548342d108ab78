"""Tables: fixing columns and classes from a sample, and reading any file into them."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pocl_learning.data.dataset import Dataset, Inputs, draw_test
from pocl_learning.data.headers import Table, read_table
from pocl_learning.data.labels import are_quantities, class_indices, fix_classes
from pocl_learning.data.limits import MAX_CATEGORIES
from pocl_learning.data.names import choices, distinct, positions, quoted
from pocl_learning.data.numerals import are_missing, holds_numbers, read_numbers
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array, Records
from pocl_learning.data.scaling import fit_scaling, moments, target_scaling
from pocl_learning.data.schema import Column, Schema
from pocl_learning.errors import BadInput

_log = logging.getLogger(__name__)

_CORRECT = "correct or empty the cell"
_CORRECT_OR_LIST = f"{_CORRECT}, or list the column under `categorical` or `ignore`"
# "None" and "-" are missing among numbers, but are fair names for a class.
_NO_LABEL = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null")


def source(path: Path, reading: Reading, seed: int) -> Dataset:
    return make_dataset(path, read_source(path, reading), reading, seed)


def read_source(path: Path, reading: Reading) -> Table:
    named = [*filter(None, [reading.label]), *reading.ignore, *reading.categorical]
    return read_table(path, reading, named)


def make_dataset(path: Path, table: Table, reading: Reading, seed: int) -> Dataset:
    if reading.label is None:
        raise BadInput(
            f"{path}: set `label` to the column to predict, one of {choices(table.columns)}"
        )
    label = table.find(reading.label, "correct `label`")
    held = draw_test(path, len(table), seed)
    columns = _fix_columns(table, label, reading)
    classes = _classes(table, label, reading)
    records = _records(table, columns, label, classes, reading, _CORRECT_OR_LIST)
    test = records.take(held)
    return Dataset(_schema(test, columns, label, classes, reading), records.take(~held), test)


def own(path: Path, schema: Schema, reading: Reading) -> Records:
    table = _read_for(path, schema, reading)
    label = table.find(schema.label or "", "add the labels under that name")
    return _records(table, schema.columns, label, schema.classes, reading, _CORRECT)


def inputs(path: Path, schema: Schema, reading: Reading) -> Inputs:
    table = _read_for(path, schema, reading)
    x, _ = _encode(table, schema.columns, [], reading, _CORRECT)

    def column(name: str) -> list[str]:
        return list(table.columns[table.find(name, "correct its name")].to_pylist())

    return Inputs(x, "row", range(1, len(x) + 1), column)


def _classes(table: Table, label: str, reading: Reading) -> tuple[str, ...]:
    """The classes in a label column, or none where it holds a quantity."""
    labels = _labels(table, label)
    if reading.kind == "regression":
        return ()
    if not (reading.kind or reading.classes):
        if holds_numbers(table, label):
            # A doubtful decimal mark is refused later, when the other columns are there to see.
            decimal = reading.decimal or ("," if table.grid.separator == ";" else ".")
            cure = "correct it, or set `kind: classification`"
            if are_quantities(read_numbers(table, [label], decimal, cure)[:, 0]):
                return ()
        elif is_free_text(table, label):
            raise BadInput(
                f"{table.grid.where}: the label {quoted(label)} differs in most rows;"
                " check `label`, or set `kind: classification`"
            )
    return fix_classes(f"{table.grid.where}, column {quoted(label)}", labels, reading)


def is_free_text(table: Table, name: str) -> bool:
    """Whether a column of text holds names, dates or notes, which no model can learn from."""
    count = len(distinct(table.columns[name].unique().to_pylist()))
    return count > MAX_CATEGORIES or count > max(10, (~are_missing(table, name)).sum() / 2)


def _read_for(path: Path, schema: Schema, reading: Reading) -> Table:
    if not schema.columns:
        raise BadInput(
            f"{path}: is a table, but the task's records are arrays of the shape {schema.shape};"
            " give it a file of the task's own kind, or an .npz"
        )
    return read_table(path, reading, [schema.label or "", *(c.name for c in schema.columns)])


def _fix_columns(table: Table, label: str, reading: Reading) -> list[Column]:
    ignored = {table.find(name, "correct `ignore`") for name in reading.ignore}
    categorical = {table.find(name, "correct `categorical`") for name in reading.categorical}
    columns = []
    # In the file's order, since a model in plain Keras knows its inputs by position alone.
    for name, cells in table.columns.items():
        if name == label or name in ignored:
            continue
        where = f"{table.grid.where}, column {quoted(name)}"
        if are_missing(table, name).all():
            raise BadInput(f"{where}: has no values; fill it, or list it under `ignore`")
        if name not in categorical and holds_numbers(table, name):
            columns.append(Column(name))
            continue
        texts, counts = cells.value_counts().flatten()
        categories = distinct(dict(zip(texts.tolist(), counts.tolist(), strict=True)))
        if len(categories) > MAX_CATEGORIES or (
            name not in categorical and is_free_text(table, name)
        ):
            raise BadInput(
                f"{where}: holds {len(categories):,} different texts, as names and dates do; list"
                f" it under `ignore`, or under `categorical` (up to {MAX_CATEGORIES:,} values)"
            )
        columns.append(Column(name, categories, fill=-1.0))
    if not columns:
        raise BadInput(f"{table.grid.where}: has no column to learn from but the label; add some")
    return columns


def _schema(
    test: Records, columns: list[Column], label: str, classes: tuple[str, ...], reading: Reading
) -> Schema:
    counts = np.array([len(column.categories) for column in columns])
    scaling = fit_scaling(test.x, unscaled=(counts > 0) | (reading.scaling == "none"))
    scaling["low"] = tuple(np.where(counts, 0.0, scaling["low"]).tolist())
    scaling["high"] = tuple(np.where(counts, counts - 1.0, scaling["high"]).tolist())
    means, _ = moments(test.x)
    target_offset, target_scale = target_scaling(test.y, classes)
    return Schema(
        shape=(len(columns),),
        dtype="float32",
        classes=classes,
        target_offset=target_offset,
        target_scale=target_scale,
        columns=tuple(
            column if column.categories else Column(column.name, fill=float(mean))
            for column, mean in zip(columns, means, strict=True)
        ),
        label=label,
        **scaling,
    )


def _records(
    table: Table,
    columns: Sequence[Column],
    label: str,
    classes: tuple[str, ...],
    reading: Reading,
    cure: str,
) -> Records:
    labels = _labels(table, label)
    x, targets = _encode(table, columns, [] if classes else [label], reading, cure)
    if classes:
        y = class_indices(labels, classes, lambda row: table.place(row, label))
    else:
        y = targets[:, 0].copy()
        _check_labelled(table, label, np.isnan(y))
    cells = {name: column.combine_chunks() for name, column in table.columns.items()}
    return Records(x, y, cells=cells)


def _labels(table: Table, label: str) -> list[str]:
    labels: list[str] = table.columns[label].to_pylist()
    _check_labelled(table, label, positions(labels, _NO_LABEL) >= 0)
    return labels


def _check_labelled(table: Table, label: str, missing: Array) -> None:
    if missing.any():
        place = table.place(int(missing.argmax()), label)
        raise BadInput(f"{place}: the record has no label; give it one, or remove the row")


def _encode(
    table: Table, columns: Sequence[Column], targets: list[str], reading: Reading, cure: str
) -> tuple[Array, Array]:
    """The model's inputs, and the `targets` columns, whose numbers share their decimal mark."""
    names = [table.find(column.name, "add it, empty if need be") for column in columns]
    numeric = [at for at, column in enumerate(columns) if not column.categories]
    numbers = read_numbers(table, [names[at] for at in numeric] + targets, reading.decimal, cure)
    x = np.empty((len(table), len(columns)), np.float32)
    x[:, numeric] = numbers[:, : len(numeric)]
    for at, column in enumerate(columns):
        if column.categories:
            x[:, at] = _category_indices(table, names[at], column.categories)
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
