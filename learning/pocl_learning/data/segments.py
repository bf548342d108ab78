"""Segments: the parts of its own data that a miner withholds under a partial rule."""

from collections.abc import Sequence

import msgspec
import numpy as np

from pocl_learning.data.names import choices, distinct, fold, keys_of, positions, quoted
from pocl_learning.data.reading import Scalar
from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.data.turbofan_windows import ENGINE_COLUMN
from pocl_learning.errors import BadInput


class Segment(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`{label: [7]}`, `{column: site, values: [north]}` or `{rows: [1, 100]}`.

    Rows count a miner's records from 1, and both ends belong to the segment.
    """

    label: tuple[Scalar, ...] = ()
    column: str | None = None
    values: tuple[Scalar, ...] = ()
    rows: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        forms = bool(self.label) + bool(self.column) + bool(self.rows)
        if forms != 1 or bool(self.column) != bool(self.values):
            raise BadInput(
                "a segment is one of {label: [...]}, {column: NAME, values: [...]}"
                " and {rows: [FIRST, LAST]}"
            )
        if self.rows and not 1 <= self.rows[0] <= self.rows[1]:
            raise BadInput(f"rows {list(self.rows)} must be [FIRST, LAST], counted from 1")


def withhold(records: Records, segments: Sequence[Segment], schema: Schema) -> Records:
    """The records that lie in none of the segments, in their order."""
    if not segments:
        return records
    withheld = np.zeros(len(records), dtype=np.bool_)
    for segment in segments:
        if segment.rows:
            withheld |= _by_rows(records, *segment.rows)
        elif segment.column:
            withheld |= _by_column(records, segment.column, segment.values, schema)
        else:
            withheld |= _by_label(records, segment.label, schema)
    return records.take(~withheld)


def _by_rows(records: Records, first: int, last: int) -> Array:
    if records.engines is not None:
        raise BadInput(
            "a segment cannot take rows of turbofan data, whose windows overlap;"
            f" withhold whole engines with {{column: {ENGINE_COLUMN}, values: [...]}}"
        )
    rows = np.arange(1, len(records) + 1) if records.rows is None else records.rows
    if len(rows) and first > rows.max():
        raise BadInput(f"a segment starts at row {first} of {rows.max()}; correct its `rows`")
    return (rows >= first) & (rows <= last)


def _by_label(records: Records, labels: Sequence[Scalar], schema: Schema) -> Array:
    if not schema.classes:
        raise BadInput("a segment names a label, but the task has no classes; use `column`")
    return np.isin(records.y, _chosen(labels, schema.classes, "the task's classes"))


def _by_column(records: Records, column: str, values: Sequence[Scalar], schema: Schema) -> Array:
    if schema.classes and schema.label and fold(column) == fold(schema.label):
        return _by_label(records, values, schema)
    cells = _cells(records, column, schema)
    if not cells:
        return np.zeros(0, dtype=np.bool_)
    whole = (c for c in schema.columns if fold(c.name) == fold(column) and not c.part)
    known = [name for c in whole for name in c.categories]
    names = (*distinct([*known, *cells]), "")
    return np.isin(positions(cells, names), _chosen(values, names, f"column {quoted(column)}"))


def _cells(records: Records, column: str, schema: Schema) -> list[str]:
    key = fold(column)
    if records.engines is not None and key == ENGINE_COLUMN:
        return [str(engine) for engine in records.engines]
    for name, cells in records.cells.items():
        if fold(name) == key:
            return list(cells.tolist())
    # Records from an artifact or an array have no cells, only the model's own columns.
    for at, used in enumerate(schema.columns):
        if fold(used.name) == key and not used.part:
            return [
                "" if np.isnan(v) else used.categories[int(v)] if used.categories else str(v)
                for v in records.x[:, at]
            ]
    columns = [ENGINE_COLUMN] if schema.windows else [*records.cells]
    columns = columns or [used.name for used in schema.columns if not used.part]
    raise BadInput(
        f"a segment names the column {quoted(column)}, but the data's columns are"
        f" {choices(columns, column)}; correct the segment"
    )


def _chosen(values: Sequence[Scalar], names: Sequence[str], among: str) -> list[int]:
    """A value that matches nothing is refused: a typing error must not withhold nothing."""
    chosen = []
    keys = [fold(name) for name in names]
    for value in values:
        wanted = keys_of(value)
        found = [at for at, key in enumerate(keys) if key in wanted]
        if not found:
            raise BadInput(
                f"a segment names {quoted(str(value))}, which is not in {among}"
                f" ({choices(filter(None, names), str(value))}); correct the segment"
            )
        chosen += found
    return chosen
