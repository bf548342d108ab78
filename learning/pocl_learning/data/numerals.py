"""Numbers as people write them: with a decimal point or comma, and with grouped thousands.

A cell's value follows from that cell, the separator and `decimal` alone. Other cells can at most
have it refused as ambiguous, so a withheld row never changes the value of a row that is kept.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.headers import Table
from pocl_learning.data.names import quoted
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."])
_SPACES = " \u00a0\u2009\u202f'\u2019"
_AMOUNT = r"^[(+-]*[$€£¥]? ?[+-]?\d[\d.,]* ?[%$€£¥)-]?$"


def _pattern(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+|[1-9]\d{{0,2}}([{_SPACES}]\d{{3}})+)"
    return rf"^[+\-\x{{2212}}]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,3}})?$"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")


class _Forms(NamedTuple):
    """For each cell, the ways in which it can be read."""

    point: Array
    comma: Array
    missing: Array


def are_missing(table: Table, name: str) -> Array:
    return _forms(table)[name].missing


def holds_numbers(table: Table, name: str) -> bool:
    """Whether a column is meant as numbers, so that text in it is a slip and not a category."""
    forms = _forms(table)[name]
    numbers = forms.point | forms.comma
    others = table.columns[name].filter(~(numbers | forms.missing))
    amounts = _matches(others.filter(_matches(others, _AMOUNT)), r"[%$€£¥)]|-$")
    return bool(2 * (numbers.sum() + amounts.sum()) > (~forms.missing).sum())


def read_numbers(table: Table, names: Sequence[str], decimal: str | None, cure: str) -> Array:
    """The named columns as a float32 matrix, with NaN for empty cells."""
    forms = [_forms(table)[name] for name in names]
    shown = {"." for form in forms if (form.point & ~form.comma).any()}
    shown |= {"," for form in forms if (form.comma & ~form.point).any()}

    def read(name: str, form: _Forms) -> Array:
        cells = table.columns[name]
        _refuse(table, name, ~(form.point | form.comma | form.missing), f"is not a number; {cure}")
        comma = form.comma & ~form.point
        for sign in ".,":
            mark = decimal or _presumed_mark(sign, table.grid.separator, shown)
            if mark != ".":
                either = form.point & form.comma & _mask(pc.match_substring(cells, sign))
                if mark is None:
                    _refuse(table, name, either, _AMBIGUOUS)
                comma |= either
        values = _values(cells, comma, form.missing)
        too_large = np.abs(values) > np.finfo(np.float32).max
        _refuse(table, name, too_large, "is too large; correct it or rescale the column")
        return values

    numbers = np.empty((len(names), len(table)), np.float32)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for at, values in enumerate(pool.map(read, names, forms)):
            numbers[at] = values
    return numbers.T


_AMBIGUOUS = (
    'may have a decimal mark or a thousands mark; set `decimal` to "." or ",",'
    " or save the table as .xlsx"
)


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


def _refuse(table: Table, name: str, wrong: Array, complaint: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        cell = quoted(table.columns[name][row].as_py())
        raise BadInput(f"{table.place(row, name)}: {cell} {complaint}")


_known = WeakKeyDictionary[Table, dict[str, _Forms]]()


def _forms(table: Table) -> dict[str, _Forms]:
    def match(cells: pa.ChunkedArray) -> _Forms:
        point, comma = (_matches(cells, pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
        missing = ~(point | comma)
        missing[missing] = _mask(pc.is_in(pc.utf8_lower(cells.filter(missing)), _MISSING))
        return _Forms(point, comma, missing)

    if table not in _known:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            found = pool.map(match, table.columns.values())
            _known[table] = dict(zip(table.columns, found, strict=True))
    return _known[table]


def _matches(cells: pa.ChunkedArray, pattern: str) -> Array:
    return _mask(pc.match_substring_regex(cells, pattern))


def _mask(flags: pa.ChunkedArray) -> Array:
    return np.asarray(flags.to_numpy(), dtype=np.bool_)
