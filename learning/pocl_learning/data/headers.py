"""Finding the table in a grid: its header, below any title, and its named columns."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.grids import TOP_ROWS, Grid, read_grids
from pocl_learning.data.names import MISSING, choices, fold, quoted
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

_log = logging.getLogger(__name__)

_NUMERAL = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?")
_PLAIN = re.compile(r"-?\d+(\.\d+)?")
_COMPARED_COLUMNS = 100
"""How many columns at each end of a wide table are asked whether a row is their header."""
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|totaal|totale|average|mean")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text by their names. `grid` holds the rows below the header."""

    grid: Grid
    columns: dict[str, pa.ChunkedArray]
    has_header: bool = True
    """Without one, the columns are named by `numbered`."""

    def __len__(self) -> int:
        return len(self.grid.lines)

    def find(self, name: str, cure: str) -> str:
        """This file's spelling of a column's name."""
        if name in self.columns:
            return name
        for own in self.columns:
            if fold(own) == fold(name):
                return own
        cause = "" if self.has_header else "begins with a record and not a header, so it "
        raise BadInput(
            f"{self.grid.where}: {cause}has no column {quoted(name)}, only"
            f" {choices(self.columns, name)}; {cure}"
        )

    def place(self, row: int, column: str) -> str:
        return f"{self.grid.place(row)}, column {quoted(column)}"

    def refuse(self, column: str, wrong: Array, complaint: str) -> None:
        """Raise for the first of a column's cells that is wrong, if any is."""
        if wrong.any():
            row = int(wrong.argmax())
            cell = quoted(self.columns[column][row].as_py())
            raise BadInput(f"{self.place(row, column)}: {cell} {complaint}")

    def take(self, rows: Array) -> "Table":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Table(self.grid.take(rows), columns, self.has_header)


def numbered(count: int) -> list[str]:
    return [f"column{number}" for number in range(1, count + 1)]


def read_table(
    path: Path, reading: Reading, expected: Collection[str], *, by_names: bool = False
) -> Table:
    """Read a table. The `expected` column names help to find its sheet and its header.

    With `by_names` they are a task's, so a file has a header exactly if it holds some of them.
    """
    keys = {fold(name) for name in expected}
    grids = [grid for grid in read_grids(path, reading) if len(grid.lines) or grid.header]
    if not grids:
        raise BadInput(f"{path}: is empty; a table needs at least a row of column names")
    grid = grids[0] if len(grids) == 1 else _choose_sheet(path, grids, keys)
    if grid.header is not None:
        return _table(grid, 0, grid.header, grid.where)
    rows = _top_rows(grid)
    first, likeliest = _first_rows(rows, keys)
    if by_names:
        header = likeliest if keys.intersection(map(fold, rows[likeliest])) else None
    elif isinstance(reading.header, bool):
        header = likeliest if reading.header else None
    else:
        header = next((at for at in (likeliest, first) if _is_header(grid, rows, at, keys)), None)
    if header is None:
        filled = [at for at, cells in enumerate(grid.columns) if pc.max(cells[first:]).as_py()]
        return _table(grid, first, numbered(filled[-1] + 1), None)
    return _table(grid, header + 1, rows[header], grid.place(header))


def _choose_sheet(path: Path, grids: list[Grid], keys: set[str]) -> Grid:
    """The sheet with most of the expected names. Notes may have them too, but hold no numbers."""
    longest = max(len(grid.lines) for grid in grids)

    def merit(grid: Grid) -> tuple[int, bool, bool]:
        rows = _top_rows(grid)
        at = _first_rows(rows, keys)[1]
        numbers = any(map(_NUMERAL.fullmatch, (cell for row in rows[at + 1 :] for cell in row)))
        known = len(keys.intersection(map(fold, rows[at])))
        return known, len(rows[at]) > 1, numbers or 4 * len(grid.lines) > longest

    merits = list(map(merit, grids))
    best = [grid for grid, own in zip(grids, merits, strict=True) if own == max(merits)]
    if len(best) > 1:
        raise BadInput(
            f"{path}: any of the sheets {choices(grid.sheet or '' for grid in best)} may hold"
            " the table; set `sheet`, or save that sheet alone"
        )
    return best[0]


def _top_rows(grid: Grid) -> list[Sequence[str]]:
    return list(zip(*(column[:TOP_ROWS].to_pylist() for column in grid.columns), strict=True))


def _first_rows(rows: list[Sequence[str]], keys: set[str]) -> tuple[int, int]:
    """The first row below any title, and the first with most expected names and no gap."""
    filled = np.array([[bool(cell) for cell in row] for row in rows])
    usual = filled.mean(axis=0) >= 0.5
    first = int((2 * filled[:, usual].sum(axis=1) > usual.sum()).argmax())
    # pandas and R leave the column of row numbers unnamed.
    usual[0] &= usual[1:].sum() < 2

    def merit(at: int) -> tuple[int, bool]:
        known = len(keys.intersection(map(fold, rows[at]))) if keys else 0
        return known, bool(filled[at, usual].all())

    return first, max(range(len(rows)), key=merit)


def _is_header(grid: Grid, rows: list[Sequence[str]], at: int, keys: set[str]) -> bool:
    """Whether a row differs from those below it. Where its cells disagree, the user must say.

    A cell is like its column if it recurs there, digits aside. It is unlike it if it does not,
    although the others do. A column of free text says nothing.
    """
    like, unlike, width = [], [], len(rows[at])
    over_numbers = False
    others = [row for row in rows[at + 1 :] if row != rows[at]]
    for column, cell in enumerate(rows[at]):
        if cell.lower() not in MISSING and min(column, width - 1 - column) < _COMPARED_COLUMNS:
            below = [_form(row[column]) for row in others if row[column]]
            if _form(cell) in below:
                like.append(cell)
            elif below and 2 * len(set(below)) <= len(below) + 1:
                unlike.append(cell)
                over_numbers |= 2 * below.count("9") > len(below)
    numbers = [cell for cell in like if _form(cell) == "9"]
    if not like or keys.intersection(map(fold, unlike)):
        return True
    # Years, wavelengths and the names that pandas gives go up from column to column.
    steps = np.diff([float(n) if _PLAIN.fullmatch(n) else np.nan for n in numbers])
    if len(numbers) > 2 and (steps[: _COMPARED_COLUMNS // 2] == 1).all():
        if unlike or keys.intersection(map(fold, numbers)):
            return True
    elif not unlike or not (over_numbers or (steps > 0).all() or len(like) < 3 * len(unlike)):
        return False
    elif not numbers and len(unlike) >= len(like):
        return True
    raise BadInput(
        f"{grid.place(at)}: may hold the columns' names or a record ({choices(rows[at])});"
        " set `header` to true or false"
    )


def _form(cell: str) -> str:
    return _NUMERAL.sub("9", cell[:100].casefold())


def _table(grid: Grid, start: int, names: Sequence[str], header: str | None) -> Table:
    """The rows from `start` on. `header` is where the names stand, unless they are made up."""
    seen = set()
    for name in filter(None, names):
        if fold(name) in seen:
            raise BadInput(f"{header}: two columns are named {quoted(name)}; rename one")
        seen.add(fold(name))
    body = grid.take(np.arange(start, len(grid.lines)))
    if len(body.lines):
        _check_widths(body, max((at + 1 for at, name in enumerate(names) if name), default=0))
        _check_cells(body, names)
    columns = {name: column for name, column in zip(names, body.columns, strict=False) if name}
    return Table(body, columns, header is not None)


def _check_widths(body: Grid, width: int) -> None:
    """Some programs leave off a row's empty last cells. A lone short row has more likely lost one
    from its middle, and between spaces nothing tells the two apart."""
    short = np.flatnonzero(body.widths < width)
    if not len(short):
        return
    place = body.place(short[0])
    habit = 3 <= len(short) < len(body.lines) and body.widths.min() > 1
    if not habit or body.separator == " ":
        raise BadInput(
            f"{place}: has {body.widths[short[0]]} of the table's {width} cells; write NA for"
            " each one that is missing, or remove the row"
        )
    _log.warning("%s: ends early; the last cells of %d such rows count as empty", place, len(short))


def _check_cells(body: Grid, names: Sequence[str]) -> None:
    again = np.ones(len(body.lines), np.bool_)
    for name, column in zip(names, body.columns, strict=False):
        again &= pc.equal(column, name).to_numpy()
    if again.any():
        raise BadInput(f"{body.place(int(again.argmax()))}: repeats the header; remove the row")
    for at, (name, column) in enumerate(zip(names, body.columns, strict=False)):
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
