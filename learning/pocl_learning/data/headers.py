"""Finding the table in a grid: its header, below any title, and its named columns."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.grids import TOP_ROWS, Grid, read_grids
from pocl_learning.data.names import choices, fold, quoted
from pocl_learning.data.reading import Reading
from pocl_learning.errors import BadInput

_MEASUREMENT = re.compile(r"-?\d*[.,]\d+")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|totaal|totale|average|mean")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text by their names. `grid` holds the rows below the header."""

    grid: Grid
    columns: dict[str, pa.ChunkedArray]

    def __len__(self) -> int:
        return len(self.grid.lines)

    def find(self, name: str, cure: str) -> str:
        """This file's spelling of a column's name."""
        if name in self.columns:
            return name
        for own in self.columns:
            if fold(own) == fold(name):
                return own
        raise BadInput(
            f"{self.grid.where}: has no column {quoted(name)}, only"
            f" {choices(self.columns, name)}; {cure}"
        )

    def place(self, row: int, column: str) -> str:
        return f"{self.grid.place(row)}, column {quoted(column)}"


def read_table(path: Path, reading: Reading, expected: Collection[str] = ()) -> Table:
    """Read a table. The `expected` column names help to find its sheet and its header."""
    keys = {fold(name) for name in expected}
    grids = [grid for grid in read_grids(path, reading) if len(grid.lines) or grid.header]
    if not grids:
        raise BadInput(f"{path}: is empty; a table needs at least a row of column names")
    headers = [_header(grid, keys) for grid in grids]
    scores = [(len(keys.intersection(map(fold, names))), len(names) > 1) for _, names in headers]
    best = [at for at, score in enumerate(scores) if score == max(scores)]
    if len(best) > 1:
        raise BadInput(
            f"{path}: any of the sheets {choices(grids[at].sheet or '' for at in best)} may hold"
            " the table; set `sheet`, or save that sheet alone"
        )
    return _table(grids[best[0]], *headers[best[0]], keys)


def _header(grid: Grid, keys: set[str]) -> tuple[int, list[str]]:
    """The first row to hold most of the expected names and to fill the table's width."""
    if grid.header is not None:
        return -1, grid.header
    rows = list(zip(*(column[:TOP_ROWS].to_pylist() for column in grid.columns), strict=True))
    filled = np.array([[bool(cell) for cell in row] for row in rows])
    usual = filled.mean(axis=0) >= 0.5
    # pandas and R leave the column of row numbers unnamed.
    usual[0] &= usual[1:].sum() < 2

    def merit(at: int) -> tuple[int, bool]:
        known = len(keys.intersection(map(fold, rows[at]))) if keys else 0
        return known, bool(filled[at, usual].all())

    at = max(range(len(rows)), key=merit)
    return at, list(rows[at])


def _table(grid: Grid, header: int, names: list[str], keys: set[str]) -> Table:
    place = grid.place(header) if header >= 0 else grid.where
    named = [name for name in names if name]
    if header >= 0 and not keys.intersection(map(fold, named)) and _are_values(named):
        raise BadInput(
            f"{place}: holds values ({choices(named)}) where the columns' names should be;"
            " put a row that names every column above the records"
        )
    below = slice(header + 1, None)
    body = replace(
        grid,
        columns=[column[below] for column in grid.columns],
        lines=grid.lines[below],
        widths=grid.widths[below],
    )
    seen = set()
    for name in named:
        if fold(name) in seen:
            raise BadInput(f"{place}: two columns are named {quoted(name)}; rename one")
        seen.add(fold(name))
    _check_rows(body, names)
    return Table(body, {n: column for n, column in zip(names, body.columns, strict=True) if n})


def _are_values(names: list[str]) -> bool:
    # Whole numbers beside a word may well be names: pandas numbers its columns.
    return any(map(_MEASUREMENT.fullmatch, names)) or all(map(str.isdigit, names))


def _check_rows(body: Grid, names: list[str]) -> None:
    if not len(body.lines):
        return
    width = max((at + 1 for at, name in enumerate(names) if name), default=0)
    if (short := body.widths < width).any():
        row = int(short.argmax())
        raise BadInput(
            f"{body.place(row)}: has {body.widths[row]} of the header's {width} cells;"
            " complete or remove it"
        )
    for at, (name, column) in enumerate(zip(names, body.columns, strict=True)):
        if at and not name and (row := pc.index(pc.not_equal(column, ""), True).as_py()) >= 0:
            raise BadInput(
                f"{body.place(row)}: {quoted(column[row].as_py())} stands in column {at + 1}, which"
                " has no name; name that column, or quote a value that holds the separator"
            )
        last = column[-1].as_py()
        if _TOTAL.fullmatch(fold(last)) and 0 < pc.index(column, last).as_py() == len(column) - 1:
            raise BadInput(
                f"{body.place(len(column) - 1)}: {quoted(last)} marks a row of totals;"
                " remove the row"
            )
