"""A table file as a grid of text, before anyone knows which row is its header."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.limits import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_TEXT_BYTES,
    check_limit,
    check_zip,
    limited_lines,
    reading_as,
)
from pocl_learning.data.names import choices, fold, quoted
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

TOP_ROWS = 200
"""How many rows are looked at to find the separator and the header."""

# The comma comes last and so loses a tie: it also appears in numbers and in prose.
_SEPARATORS = "\t;|,"
_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_LINED_UP = re.compile(r" *[-\d.?NA]+ {2,}[-\d.?NA]+ ")
_BATCH_CELLS = 200_000
_FILLED_CELL = re.compile(rb"""\br=["']([A-Z]{1,3})(\d{1,9})["'][^<>]{0,200}(?<!/)>""")
# A stored number is written so that its point cannot be taken to group thousands.
_THREE_DECIMALS = r"^(-?[1-9]\d{0,2}\.\d{3})$"


@dataclass(frozen=True)
class Grid:
    """Trimmed cells by column, without the empty rows."""

    where: str
    columns: list[pa.ChunkedArray]
    lines: Array
    """Each row's number in the file."""
    widths: Array
    """How many cells each row had."""
    unit: str = "row"
    separator: str | None = None
    sheet: str | None = None
    header: list[str] | None = None
    """The columns' names, in a format that stores them apart."""

    def place(self, row: int) -> str:
        return f"{self.where}, {self.unit} {self.lines[row]}"

    def take(self, rows: Array) -> "Grid":
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows], widths=self.widths[rows])


def read_grids(path: Path, reading: Reading) -> list[Grid]:
    """The file's grid, or one for each sheet of a workbook that may hold the table."""
    check_limit(path, path.stat().st_size, MAX_TEXT_BYTES, "bytes")
    match path.suffix.lower():
        case ".parquet" | ".pq":
            with reading_as(path, "Parquet"):
                return [_parquet(path)]
        case ".xlsx" | ".xlsm":
            with reading_as(path, "an Excel workbook"):
                return _sheets(path, reading.sheet)
        case _:
            with reading_as(path, "a table"):
                return [_delimited(path, reading.encoding)]


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            check_zip(path, archive, MAX_TEXT_BYTES)
            # macOS adds a hidden file for each that it packs.
            names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|$)", name)]
            if len(names) != 1:
                raise BadInput(f"{path}: holds {choices(names)}; unpack the one table to read")
            with archive.open(names[0]) as file:
                yield file
    elif suffix in _UNPACKERS:
        with _UNPACKERS[suffix](path) as file:
            # Seeking unpacks without keeping, and stops at the end.
            check_limit(path, file.seek(MAX_TEXT_BYTES + 1), MAX_TEXT_BYTES, "unpacked bytes")
            file.seek(0)
            yield file
    else:
        with path.open("rb") as file:
            yield file


def _delimited(path: Path, encoding: str | None) -> Grid:
    try:
        with _unpacked(path) as data:
            if data.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                encoding = encoding or "utf-16"
            file = io.TextIOWrapper(data, encoding or "utf-8-sig", newline="")
            separator = _separator(list(itertools.islice(limited_lines(path, file), TOP_ROWS)))
            file.seek(0)
            return Grid(str(path), *_collect(path, _rows(path, file, separator)), "line", separator)
    except (UnicodeError, LookupError) as error:
        raise BadInput(
            f"{path}: is not text in the encoding {encoding or 'UTF-8'} ({error}); save it as"
            ' "CSV UTF-8" or .xlsx, or set `encoding` (such as cp1252 or utf-16)'
        ) from error


def _separator(lines: list[str]) -> str:
    """The one that cuts most lines into the same number of cells, or spaces if none does."""

    def agreeing(separator: str) -> int:
        rows = csv.reader(_spaced(lines, separator), delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreeing)
    # Some files line up their numbers with spaces, and put one tab before a name.
    if best == "\t" and all(_LINED_UP.match(line) for line in lines if line.strip()):
        return " "
    # Below a lone name, a space belongs to the value, as between a date and its time.
    several = len(next(filter(None, map(str.split, lines)), [])) > 1
    return " " if several and agreeing(" ") > max(2 * agreeing(best), 1) else best


def _spaced(lines: Iterable[str], separator: str) -> Iterable[str]:
    return (line.replace("\t", " ").strip() for line in lines) if separator == " " else lines


def _rows(path: Path, file: TextIO, separator: str) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quote left open would swallow the rows after it.
    lines = _spaced(limited_lines(path, file), separator)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: {error}; check the quotation marks there") from error


def _collect(
    where: object, rows: Iterable[tuple[int, list[str]]]
) -> tuple[list[pa.ChunkedArray], Array, Array]:
    """Rows into columns, a batch at a time, since Python's strings take several times the room."""
    chunks: list[list[pa.Array]] = []
    lines: list[int] = []
    widths: list[int] = []
    batch: list[list[str]] = []

    def flush() -> None:
        width = len(chunks)
        check_limit(where, len(lines) * width, MAX_CELLS, "cells")
        flat: list[str] = []
        for row in batch:
            flat += row if len(row) == width else row + [""] * (width - len(row))
        cells = pc.utf8_trim_whitespace(pa.array(flat, pa.string()))
        for at, chunk in enumerate(chunks):
            chunk.append(cells.take(np.arange(at, len(cells), width)))
        batch.clear()

    for line, row in rows:
        if not any(map(str.strip, row)):
            continue
        if len(row) > len(chunks):
            check_limit(where, len(row), MAX_COLUMNS, "columns")
            check_limit(where, len(lines) * len(row), MAX_CELLS, "cells")
            above = pa.repeat("", len(lines) - len(batch))
            chunks += [[above] for _ in range(len(row) - len(chunks))]
        lines.append(line)
        widths.append(len(row))
        batch.append(row)
        if len(batch) * len(chunks) >= _BATCH_CELLS:
            flush()
    flush()
    return [pa.chunked_array(chunk) for chunk in chunks], np.array(lines), np.array(widths)


def _sheets(path: Path, wanted: str | None) -> list[Grid]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    _check_workbook(path)
    with CalamineWorkbook.from_path(path) as book:
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            names = [name for name in book.sheet_names if fold(name) == fold(wanted)]
        if not names:
            raise BadInput(
                f"{path}: has no sheet {quoted(wanted or '')}; set `sheet` to one of"
                f" {choices(book.sheet_names)}"
            )
        grids = []
        for name in names:
            where = f"{path}, sheet {quoted(name)}"
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
            texts = ([_cell_text(cell) for cell in row] for row in rows)
            grids.append(Grid(where, *_collect(where, enumerate(texts, start=1)), sheet=name))
        return grids


def _check_workbook(path: Path) -> None:
    """The reader lays a sheet out in full, so one stray cell far away would exhaust memory."""
    with zipfile.ZipFile(path) as archive:
        check_zip(path, archive, MAX_TEXT_BYTES)
        cells = 0
        for name in archive.namelist():
            if "worksheets/" not in name.lower():
                continue
            rows, last = 0, b""
            for cell in _FILLED_CELL.finditer(archive.read(name)):
                rows = max(rows, int(cell[2]))
                if (len(cell[1]), cell[1]) > (len(last), last):
                    last = cell[1]
            cells += rows * _column_number(last)
            check_limit(path, cells, MAX_CELLS, "cells", "clear the cells outside the table")


def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26 and AA is 27."""
    return sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(letters)))


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return re.sub(_THREE_DECIMALS, r"\g<1>0", repr(cell)).removesuffix(".0")
    return str(cell)


def _parquet(path: Path) -> Grid:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        about = file.metadata
        check_limit(path, about.num_columns, MAX_COLUMNS, "columns")
        check_limit(path, about.num_columns * about.num_rows, MAX_CELLS, "cells")
        size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        check_limit(path, size, MAX_TEXT_BYTES, "unpacked bytes")
        # pandas stores a shuffled frame's row numbers under this name.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        table = file.read(columns=names)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            raise BadInput(f"{path}: column {quoted(name)} holds lists or records; flatten it")
        text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            text = pc.replace_substring_regex(text, _THREE_DECIMALS, r"\10")
        columns.append(text)
    filled = np.zeros(len(table), dtype=np.bool_)
    for column in columns:
        filled |= pc.not_equal(column, "").to_numpy()
    lines = np.flatnonzero(filled) + 1
    columns = [column.filter(pa.array(filled)) for column in columns]
    header = [name.strip() for name in table.column_names]
    return Grid(str(path), columns, lines, np.full(len(lines), len(columns)), header=header)
