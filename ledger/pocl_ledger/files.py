"""Writing a file so that a crash leaves all of it or none."""

import os
import secrets
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

PIECE = 1 << 20
"""Large files are streamed this many bytes at a time."""


def write_file(
    path: Path, data: bytes | Iterable[bytes], *, mode: int = 0o644, sync: bool = True
) -> None:
    """Write a draft, and rename it once it is whole. If `data` raises, the old file stays.

    With `sync`, the file also survives a loss of power.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read_pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, PIECE), b"")
