"""Dates and times, as inputs that mean the same on a day that the task has never seen."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET

from pocl_learning.data.headers import Table
from pocl_learning.data.numerals import are_missing
from pocl_learning.data.reading import ColumnType
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Column, DateOrder, DatePart

_YEAR = 365.2425
_EPOCH = datetime(1970, 1, 1)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PARTS: dict[DatePart, Callable[[Array], Array]] = {
    "days": lambda days: days,
    "weekday": lambda days: (np.floor(days) + _EPOCH.weekday()) % 7,
    "year sine": lambda days: np.sin(2 * np.pi * days / _YEAR),
    "year cosine": lambda days: np.cos(2 * np.pi * days / _YEAR),
    "hours": lambda days: 24 * days,
    "day sine": lambda days: np.sin(2 * np.pi * (days % 1)),
    "day cosine": lambda days: np.cos(2 * np.pi * (days % 1)),
}
_MOMENT = (
    r"^(?P<day>.*?)(?:(?:^|t|,?\pZ+)(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))?\pZ?(?P<half>[ap]m)?"
    r"\pZ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?$"
)
_NUMERIC = re.compile(r"\d\d?([-/.]) ?\d\d?\1 ?(\d\d|\d{4})")
_SERIAL = re.compile(r"[1-6]\d{4}(\.\d+)?")
"""A spreadsheet's count of days, as it shows in a cell that is not formatted as a date."""
_SERIAL_OF_EPOCH = 25_569
_NOISE = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
_LAYOUTS = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%b %Y")


class _Moments(NamedTuple):
    """In days, with NaN where a cell cannot be read so."""

    dmy: Array
    mdy: Array
    clock: Array
    """For a time without a date."""


def guess_dates(cells: pa.ChunkedArray) -> ColumnType | None:
    """The type of cells that are nearly all dates, or times."""
    sample = _moments(cells[:: max(1, len(cells) // 200)])
    if np.isfinite(sample.clock).mean() >= 0.9:
        return "time"
    return "date" if np.isfinite(np.fmax(sample.dmy, sample.mdy)).mean() >= 0.9 else None


def fix_dates(table: Table, name: str, kind: ColumnType) -> list[Column]:
    """The inputs for a column. A cycle is one only if the source covers it."""
    parts: list[DatePart]
    if kind == "time":
        parts = ["hours", "day sine", "day cosine"]
        return [Column(name, part=part) for part in parts]
    orders: dict[ColumnType, DateOrder] = {"date-dmy": "dmy", "date-mdy": "mdy"}
    cure = ", or set the column's type in `columns` to date-dmy or date-mdy"
    days, order = _read_days(table, name, orders.get(kind), cure)
    days = days[np.isfinite(days)]
    parts = ["days"]
    # The first of each month is no day on which anything happened.
    if np.ptp(days) >= 14 and np.diff(np.unique(np.floor(days))).min() < 7:
        parts += ["weekday"]
    if np.ptp(days) >= 360:
        parts += ["year sine", "year cosine"]
    if np.ptp(days % 1) > 1e-6:
        parts += ["day sine", "day cosine"]
    return [
        Column(name, _WEEKDAYS, -1.0, part=part, order=order or UNSET)
        if part == "weekday"
        else Column(name, part=part, order=order or UNSET)
        for part in parts
    ]


def read_dates(table: Table, name: str, columns: Sequence[Column]) -> Array:
    """The inputs that `fix_dates` gave for one column."""
    if columns[0].part == "hours":
        days = _moments(table.columns[name]).clock
        wrong = np.isnan(days) & ~are_missing(table, name)
        table.refuse(name, wrong, "is not a time; write it like 14:30, or empty the cell")
    else:
        days, _ = _read_days(table, name, columns[0].order or None, "")
    return np.stack([_PARTS[column.part or "days"](days) for column in columns], axis=1)


def _read_days(
    table: Table, name: str, order: DateOrder | None, cure: str
) -> tuple[Array, DateOrder | None]:
    """Days since 1970, and the order of day and month, where that is given or the cells show it."""
    dmy, mdy, _ = _moments(table.columns[name])
    shows_dmy, shows_mdy = np.isfinite(dmy) & np.isnan(mdy), np.isfinite(mdy) & np.isnan(dmy)
    if order is None and (shows_dmy.any() or shows_mdy.any()):
        order = "dmy" if shows_dmy.sum() >= shows_mdy.sum() else "mdy"
    cure = f"write it like 2024-01-31{cure}"
    if order is None:
        doubt = np.isfinite(dmy) & (dmy != mdy)
        table.refuse(name, doubt, f"may have the day or the month first; {cure}")
    days, against = (mdy, shows_dmy) if order == "mdy" else (dmy, shows_mdy)
    first = "month" if order == "mdy" else "day"
    table.refuse(name, against, f"does not have the {first} first, as the task's dates do; {cure}")
    wrong = np.isnan(days) & ~are_missing(table, name)
    table.refuse(name, wrong, "is not a date; write it like 2024-01-31, or empty the cell")
    return days, order


def _moments(cells: pa.ChunkedArray) -> _Moments:
    """A time zone is dropped: the clock on the wall is what people live by."""
    found = pc.extract_regex(pc.utf8_lower(cells), _MOMENT).combine_chunks()

    def group(name: str) -> pa.Array:
        return pc.struct_field(found, name).fill_null("")

    def number(name: str) -> Array:
        texts = group(name)
        return np.asarray(pc.if_else(pc.equal(texts, ""), "nan", texts).cast(pa.float64()))

    hour, half = number("hour"), np.asarray(group("half"))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    clock = (hour + number("minute") / 60 + np.nan_to_num(number("second")) / 3600) / 24
    coded = group("day").dictionary_encode()
    days = np.array([_days(text) for text in coded.dictionary.tolist()]).reshape(-1, 2)
    dmy, mdy = days[coded.indices.to_numpy()].T + np.nan_to_num(clock)
    return _Moments(dmy, mdy, np.where(np.asarray(group("day")) == "", clock, np.nan))


def _days(text: str) -> tuple[float, float]:
    """A date with the day first, and with the month first."""
    if numeric := _NUMERIC.fullmatch(text):
        words, year = re.findall(r"\d+", text), "%Y" if len(numeric[2]) == 4 else "%y"
        dmy = _parse(words, [f"%d %m {year}"])
        # Nobody writes the month first with points.
        return dmy, dmy if numeric[1] == "." else _parse(words, [f"%m %d {year}"])
    if _SERIAL.fullmatch(text):
        return (float(text) - _SERIAL_OF_EPOCH,) * 2
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text[:40])
    if re.fullmatch(r"\d+[.,]\d+", text):
        return np.nan, np.nan  # 2013.5 is not May
    words = re.findall(r"\d+|[^\s\d,./-]+", _MONTH.sub(r"\1", _NOISE.sub("", text)))
    day = _parse(words, _LAYOUTS)
    return day, day


def _parse(words: list[str], layouts: Sequence[str]) -> float:
    for layout in layouts:
        with suppress(ValueError):
            return (datetime.strptime(" ".join(words), layout) - _EPOCH).days
    return np.nan
