"""IDX, the format in which MNIST and its relatives are published."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from pocl_learning.data.arrays import Part, Parts
from pocl_learning.data.limits import MAX_UNPACKED_BYTES, check_limit, reading_as
from pocl_learning.data.names import choices
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

IMAGES_FILE = re.compile(r"(?P<part>[^.].*|)images[-.]idx\d(-\w+)?(\.gz)?", re.IGNORECASE)
_TEST = re.compile("t10k|test", re.IGNORECASE)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path, reading: Reading, shape: tuple[int, ...] | None) -> Parts:
    """One images file with its labels beside it, or a folder with a training and a test pair."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    # An unpacked file sorts before its .gz, and stands for both.
    pairs: dict[str, Path] = {}
    for file in files:
        if match := IMAGES_FILE.fullmatch(file.name):
            pairs.setdefault(match["part"], file)
    ordered = sorted(pairs, key=lambda part: bool(_TEST.search(part)))
    if len(pairs) > 1 and [bool(_TEST.search(part)) for part in ordered] != [False, True]:
        raise BadInput(
            f"{path}: holds several IDX sets ({choices(file.name for file in pairs.values())});"
            " name one images file, or keep one training and one test pair in the folder"
        )
    return Parts(*(_pair(pairs[part], part) for part in ordered))


def _pair(images: Path, part: str) -> Part:
    name = re.compile(re.escape(part) + r"labels[-.]idx\d(-\w+)?(\.gz)?", re.IGNORECASE)
    labels = [file for file in sorted(images.parent.iterdir()) if name.fullmatch(file.name)]
    where = f"{images} with {labels[0].name if labels else f'no {part}labels-idx1-ubyte'}"
    return Part(where, _array(images), _array(labels[0]) if labels else None)


def _array(path: Path) -> Array:
    packed = path.suffix.lower() == ".gz"
    with reading_as(path, "IDX"), gzip.open(path) if packed else path.open("rb") as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in _DTYPES or not axes:
            raise BadInput(f"{path}: does not begin as an IDX file does; fetch it again")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        dtype = np.dtype(_DTYPES[code])
        size = math.prod(shape) * dtype.itemsize
        check_limit(path, size, MAX_UNPACKED_BYTES, "unpacked bytes")
        data = file.read(size)
        if len(data) < size or file.read(1):
            raise BadInput(f"{path}: its length does not fit its shape {shape}; fetch it again")
        return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="))
