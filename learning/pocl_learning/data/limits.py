"""How much a data set may hold, and the refusal of files that cannot be read."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pocl_learning.errors import BadInput

GIB = 2**30
MAX_FILE_BYTES = 32 * GIB
MAX_TEXT_BYTES = GIB
"""A table or a C-MAPSS file, on disk and unpacked."""
MAX_UNPACKED_BYTES = 4 * GIB
"""An archive's contents, and the records of any data set in memory."""
MAX_LINE_CHARACTERS = 2**22
MAX_FILES = 2_000_000
MAX_IMAGE_PIXELS = 64_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_CATEGORIES = 1_000
MAX_CLASSES = 10_000


def check_limit(
    where: object, amount: int, limit: int, unit: str, cure: str = "use a smaller part of it"
) -> None:
    if amount > limit:
        raise BadInput(f"{where}: {amount:,} {unit} is past the limit of {limit:,}; {cure}")


def check_zip(path: Path, archive: zipfile.ZipFile, limit: int) -> None:
    """Refuse a zip by its directory. `zipfile` never yields more than the directory declares."""
    members = archive.infolist()
    check_limit(path, len(members), MAX_FILES, "files")
    check_limit(path, sum(member.file_size for member in members), limit, "unpacked bytes")


def limited_lines(path: Path, file: TextIO) -> Iterator[str]:
    """A file's lines. An endless one is refused before it fills the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), start=1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise BadInput(
                f"{path}, line {number}: reaches the limit of {MAX_LINE_CHARACTERS:,} characters;"
                " put each record on a line of its own"
            )
        yield line


@contextmanager
def reading_as(where: object, form: str) -> Iterator[None]:
    """Turn a library's failure on a damaged file, which may be of any type, into BadInput."""
    try:
        yield
    except (BadInput, ImportError):
        raise
    except Exception as error:
        raise BadInput(f"{where}: cannot be read as {form} ({error}); save it again") from error
