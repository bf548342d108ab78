"""A first reading of an unknown table: its label, and the columns that nothing can learn from."""

import re
from pathlib import Path

import msgspec
import pyarrow as pa

from pocl_learning.data.headers import read_table
from pocl_learning.data.names import fold
from pocl_learning.data.numerals import are_missing, holds_numbers
from pocl_learning.data.reading import Reading
from pocl_learning.data.tables import is_free_text

_LABEL_NAMES = ("label", "target", "class", "y", "outcome", "diagnosis")
_ID_NAME = re.compile(r"(.*[ _.-])?(id|index|nr|no|#)|unnamed: \d+")
_CAMEL_CASE_ID = re.compile(r".*[a-z]I[dD]")


def survey_table(path: Path, reading: Reading) -> tuple[Reading, dict[str, str]]:
    """Complete `reading` with a label and columns to ignore, and say why each is ignored."""
    named = [*filter(None, [reading.label]), *reading.ignore, *reading.categorical]
    table = read_table(path, reading, named)
    kept = {table.find(name, "correct its name") for name in reading.categorical}
    ignored = {table.find(name, "correct its name"): "as you asked" for name in reading.ignore}
    for name, cells in table.columns.items():
        if name not in kept and (reason := _why_useless(name, cells)):
            ignored.setdefault(name, reason)
    if reading.label is None:
        keys = {fold(name): name for name in table.columns}
        usable = [name for name in table.columns if name not in ignored] or list(table.columns)
        label = next((keys[key] for key in _LABEL_NAMES if key in keys), usable[-1])
    else:
        label = table.find(reading.label, "correct the label's name")
    ignored.pop(label, None)
    return msgspec.structs.replace(reading, label=label, ignore=tuple(ignored)), ignored


def _why_useless(name: str, cells: pa.ChunkedArray) -> str | None:
    if are_missing(cells).all():
        return "it is empty"
    if not holds_numbers(cells):
        return "its text differs in most rows" if is_free_text(cells) else None
    texts = cells.to_pylist()
    counts = any(texts == [str(n) for n in range(first, first + len(texts))] for first in (0, 1))
    called_id = _ID_NAME.fullmatch(fold(name)) or _CAMEL_CASE_ID.fullmatch(name)
    if counts or (called_id and all(map(str.isdigit, texts)) and is_free_text(cells)):
        return "it numbers the records"
    return None
