"""A first reading of an unknown table: its label, and the columns that nothing can learn from."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from pocl_learning.data.dataset import Dataset
from pocl_learning.data.headers import Table
from pocl_learning.data.names import fold
from pocl_learning.data.numerals import are_missing, holds_numbers
from pocl_learning.data.reading import Reading
from pocl_learning.data.tables import is_free_text, make_dataset, read_source

_LABEL_NAMES = ("label", "target", "class", "y", "outcome", "diagnosis")
_ID_NAME = re.compile(r"(.*[ _.-])?(id|index|nr|no|#)|unnamed: \d+")
_CAMEL_CASE_ID = re.compile(r".*[a-z]I[dD]")


def survey_table(
    path: Path, reading: Reading, seed: int
) -> tuple[Dataset, Reading, dict[str, str]]:
    """Complete `reading` with a label and columns to ignore, and say why each is ignored."""
    table = read_source(path, reading)
    kept = {table.find(name, "correct its name") for name in reading.categorical}
    ignored = {table.find(name, "correct its name"): "as you asked" for name in reading.ignore}
    for name in table.columns:
        if name not in kept and (reason := _why_useless(table, name)):
            ignored.setdefault(name, reason)
    if reading.label is None:
        keys = {fold(name): name for name in table.columns}
        usable = [name for name in table.columns if name not in ignored] or list(table.columns)
        label = next((keys[key] for key in _LABEL_NAMES if key in keys), usable[-1])
    else:
        label = table.find(reading.label, "correct the label's name")
    ignored.pop(label, None)
    reading = msgspec.structs.replace(reading, label=label, ignore=tuple(ignored))
    return make_dataset(path, table, reading, seed), reading, ignored


def _why_useless(table: Table, name: str) -> str | None:
    if are_missing(table, name).all():
        return "it is empty"
    if not holds_numbers(table, name):
        return "its text differs in most rows" if is_free_text(table, name) else None
    cells = table.columns[name]
    first = cells[0].as_py()
    counts = first in ("0", "1") and cells.equals(
        pa.chunked_array([np.arange(len(cells)) + int(first)]).cast(pa.string())
    )
    called_id = _ID_NAME.fullmatch(fold(name)) or _CAMEL_CASE_ID.fullmatch(name)
    if counts or (
        called_id and all(map(str.isdigit, cells.to_pylist())) and is_free_text(table, name)
    ):
        return "it numbers the records"
    return None
