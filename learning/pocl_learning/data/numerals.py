"""Numbers as people write them: with a decimal point or comma, and with grouped thousands.

A cell's value follows from that cell, the separator and `decimal` alone. Other cells can at most
have it refused as ambiguous, so a withheld row never changes the value of a row that is kept.
"""

import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.amounts import is_currency, split_amounts
from pocl_learning.data.headers import Table
from pocl_learning.data.names import MISSING, quoted
from pocl_learning.data.records import Array

_SPACES = " \u00a0\u2009\u202f'\u2019"


def _pattern(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+|[1-9]\d{{0,2}}([{_SPACES}]\d{{3}})+)"
    return rf"^[+\-\x{{2212}}]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,3}})?$"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")


class Forms(NamedTuple):
    """For each cell of a column, the ways in which it can be read."""

    digits: pa.ChunkedArray
    """The cell without its unit."""
    point: Array
    comma: Array
    missing: Array
    plain: Array
    """A number and nothing else."""
    bounded: Array
    units: Array
    unit: str
    """That of most cells, if any."""

    @property
    def numbers(self) -> Array:
        return np.asarray(self.point | self.comma)


def are_missing(table: Table, name: str) -> Array:
    return forms_of(table, name).missing


def read_numbers(
    table: Table, columns: Sequence[tuple[str, str]], decimal: str | None, cure: str
) -> Array:
    """Columns, each given by its name and unit, as a float32 matrix with NaN for empty cells."""
    forms = [forms_of(table, name) for name, _ in columns]
    shown = {"." for form in forms if (form.point & ~form.comma).any()}
    shown |= {"," for form in forms if (form.comma & ~form.point).any()}

    def read(column: tuple[str, str], form: Forms) -> Array:
        name, unit = column
        wrong = ~(form.numbers | form.missing)
        units_row = len(wrong) > 1 and wrong[0] and not wrong[1:].any()
        hint = "remove the row if it gives names or units, or else " if units_row else ""
        table.refuse(name, wrong, f"is not a number; {hint}{cure}")
        comma = form.comma & ~form.point
        for sign in ".,":
            mark = decimal or _presumed_mark(sign, table.grid.separator, shown)
            if mark != ".":
                either = form.point & form.comma & _mask(pc.match_substring(form.digits, sign))
                if mark is None:
                    table.refuse(name, either, _AMBIGUOUS)
                comma |= either
        values = _values(form.digits, comma, form.missing)
        too_large = np.abs(values) > np.finfo(np.float32).max
        table.refuse(name, too_large, "is too large; correct it or rescale the column")
        _check_units(table, name, form, values, unit)
        return np.where(form.units == "%", values / 100, values) if unit == "%" else values

    numbers = np.empty((len(columns), len(table)), np.float32)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for at, values in enumerate(pool.map(read, columns, forms)):
            numbers[at] = values
    return numbers.T


def _check_units(table: Table, name: str, form: Forms, values: Array, unit: str) -> None:
    """Nothing is converted, so all cells need the task's unit, or a file leaves it off them all."""
    written = form.units != ""
    if not (unit or written.any()):
        return
    if not unit and is_currency(first := form.units[written.argmax()]):
        unit = first
    other = written & (form.units != unit)
    bare = form.numbers & ~written & (values != 0)
    if unit and written.any() and not is_currency(unit):
        other |= bare  # 900 beside 1.2k, or 30 beside 6 months
    elif unit == "%" and table.grid.separator:
        other |= bare & (np.abs(values) > 1)  # A workbook stores 12% as 0.12.
    wanted = f"in {quoted(unit)}" if unit else "without a unit"
    table.refuse(name, other, f"is in a column of numbers {wanted}; write it so too")


_AMBIGUOUS = 'may have a decimal mark or a thousands mark; set `decimal` to "." or ","'


def _presumed_mark(sign: str, separator: str | None, shown: set[str]) -> str | None:
    """The decimal mark of a cell like 1.234 or 1,234, unless the file leaves room for doubt."""
    mark = "." if separator == "," else sign
    customary = sign == ("," if separator == ";" else ".")
    return mark if shown == {mark} or (customary and not shown) else None


def _values(cells: pa.ChunkedArray, comma: Array, missing: Array) -> Array:
    if comma.any():
        swapped = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        cells = pc.if_else(comma, swapped, cells)
    if _matches(cells, f"[,{_SPACES}\u2212]").any():
        cells = pc.replace_substring_regex(cells, f"[,{_SPACES}]", "")
        cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.if_else(missing, "nan", cells)
    return np.asarray(cells.cast(pa.float64()).to_numpy())


_known = WeakKeyDictionary[Table, dict[str, Forms]]()


def forms_of(table: Table, name: str) -> Forms:
    if table not in _known:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            found = pool.map(_match, table.columns.values())
            _known[table] = dict(zip(table.columns, found, strict=True))
    return _known[table][name]


def _match(cells: pa.ChunkedArray) -> Forms:
    point, comma = (_matches(cells, pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
    plain = point | comma
    missing = ~plain
    marks = pa.array(MISSING)
    missing[~plain] = _mask(pc.is_in(pc.utf8_lower(cells.filter(~plain)), marks))
    units, bounded = np.broadcast_to(np.array(""), len(cells)), np.zeros(len(cells), np.bool_)
    other, unit = ~(plain | missing), ""
    other[other] = _matches(cells.filter(other), r"\d")
    if other.any():
        digits, found, bounded[other] = split_amounts(cells.filter(other).combine_chunks())
        point[other], comma[other] = _matches(digits, _WITH_POINT), _matches(digits, _WITH_COMMA)
        cells = pc.replace_with_mask(cells, other, digits)
        units = np.full(len(cells), "", object)
        units[other] = np.where((point | comma)[other], found, "")
        # Who writes $1,234 or £1,234 means thousands.
        comma &= ~(point & np.isin(units, ("$", "£")) & _mask(pc.match_substring(cells, ",")))
        counted = (point | comma) & ((units != "") | _matches(cells, "[1-9]"))
        unit = statistics.mode(units[counted]) if counted.any() else ""
    return Forms(cells, point, comma, missing, plain, bounded, units, unit)


def _matches(cells: pa.ChunkedArray, pattern: str) -> Array:
    return _mask(pc.match_substring_regex(cells, pattern))


def _mask(flags: pa.ChunkedArray) -> Array:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=np.bool_)
