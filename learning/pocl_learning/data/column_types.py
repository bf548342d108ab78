"""What a column holds, judged by its cells and its name, where no option says."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.dates import guess_dates
from pocl_learning.data.headers import Table
from pocl_learning.data.limits import MAX_CATEGORIES
from pocl_learning.data.names import distinct
from pocl_learning.data.numerals import are_missing, forms_of
from pocl_learning.data.reading import ColumnType

_FEW = 10
"""So few values lose nothing as categories."""

# These match a name's words, in lower case and joined by spaces.
_WHO = "patient|pat|subject|person|participant|respondent|customer|cust|client|user|member|employee"
_ID = "id|ids|uuid|guid|identifier"
_PERSONAL = re.compile(
    rf"({_WHO}|case|record|account) ?({_ID}|number|num|nr|no|key|code|name)|{_ID}|mrn|ssn"
    r"|(first|last|full|given|family|sur) ?name|e ?mail( address)?|(tele)?phone( number)?"
)
_NAMING = re.compile(rf".* ({_ID}|name)|({_ID}) .*|{_WHO}|name")
_NUMBERING = re.compile(r"(.* )?(index|number|num|nr|no|key|#)|row ?(names?)?|unnamed \d+")
_IN_TIME = re.compile(r".*\b(year|month|week|day|date|time|age)s?\b.*")


def guess_type(table: Table, name: str) -> ColumnType:
    cells, forms = _filled(table, name), forms_of(table, name)
    if not len(cells):
        return "number"
    may_be_dates = (
        2 * forms.plain.sum() <= len(cells)
        or "date" in _words(name).split()
        or _all_match(cells, r"^(19|20)\d{6}$")
    )
    if may_be_dates and (kind := guess_dates(cells)):
        return kind
    if not holds_numbers(table, name):
        return "category"
    return "category" if _NAMING.fullmatch(_words(name)) and _are_codes(table, name) else "number"


def holds_numbers(table: Table, name: str) -> bool:
    """Whether a column is meant as numbers, so that text in it is a slip and not a category."""
    forms, cells = forms_of(table, name), _filled(table, name)
    if forms.plain.sum() == len(cells):
        return bool(len(cells))
    in_unit = forms.numbers & (forms.units == forms.unit)
    if len(cells.unique()) <= min(_FEW, len(cells) / 2):
        # Not so 1st and 2nd, nor <=50K and >50K.
        return bool((in_unit & ~forms.bounded).sum() == len(cells))
    others = table.columns[name].filter(~(forms.numbers | forms.missing)).unique()
    are_codes = len(others) > max(_FEW / 2, len(cells.unique()) / 20)
    one_unit = 2 * in_unit.sum() >= (forms.units != "").sum()
    return bool(2 * forms.numbers.sum() > len(cells) and one_unit and not are_codes)


def is_free_text(table: Table, name: str) -> bool:
    """Whether a column of text holds names or notes, which no model can learn from."""
    count = len(distinct(table.columns[name].unique().to_pylist()))
    return count > MAX_CATEGORIES or count > max(_FEW, len(_filled(table, name)) / 2)


def why_useless(table: Table, name: str) -> str | None:
    """Why a model should not see a column: it is empty, or says who a record is about."""
    cells, words, kind = _filled(table, name), _words(name), guess_type(table, name)
    if not len(cells):
        return "it is empty"
    if kind == "category" and is_free_text(table, name):
        return "it names the records" if _is_named_id(words) else "its text differs in most rows"
    if not (kind == "category" or (kind == "number" and _are_codes(table, name))):
        return None
    count = len(cells.unique())
    if count > (2 if _PERSONAL.fullmatch(words) else 2 * _FEW) and _is_named_id(words):
        return "it is an id or a name"
    if kind == "category":
        # P001, P002, ...
        stems = pc.replace_substring_regex(cells.unique(), r"\d{3,}$", "").unique()
        return "it is an id" if count > 2 * _FEW and len(stems) == 1 else None
    if count > max(_FEW, 0.9 * len(cells)) and _NUMBERING.fullmatch(words):
        return "it numbers the records"
    if count == len(table) and not _IN_TIME.fullmatch(words):
        values = cells.cast(pa.float64()).to_numpy()
        if np.ptp(values) == count - 1 and (count > _FEW or values[0] == values.min() <= 1):
            return "it numbers the records"
    return None


def _is_named_id(words: str) -> bool:
    return bool(_PERSONAL.fullmatch(words) or _NAMING.fullmatch(words))


def _are_codes(table: Table, name: str) -> bool:
    return _all_match(_filled(table, name), r"^\d{1,38}$")


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _filled(table: Table, name: str) -> pa.ChunkedArray:
    return table.columns[name].filter(~are_missing(table, name))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
