"""Reading data in any format: a task's source, a miner's own file, and inputs to predict."""

import re
from pathlib import Path

from pocl_learning.data import turbofan
from pocl_learning.data.arrays import ArrayFormat
from pocl_learning.data.artifact import dump_records, load_records
from pocl_learning.data.built_in import BUILT_IN, load_built_in
from pocl_learning.data.dataset import Dataset, Format, Inputs
from pocl_learning.data.idx import IMAGES_FILE, read_idx
from pocl_learning.data.limits import MAX_FILE_BYTES, check_limit, reading_as
from pocl_learning.data.names import choices, quoted
from pocl_learning.data.npz import read_npz
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput

__all__ = [
    "BUILT_IN",
    "Dataset",
    "Reading",
    "dump_records",
    "is_table",
    "load_inputs",
    "load_named_inputs",
    "load_own",
    "load_records",
    "load_source",
]

_DEFAULTS = Reading()
_TABLE = re.compile(
    r".*\.((csv|tsv|tab|txt|data?)(\.(gz|bz2|xz|zip))?|parquet|pq|xlsx|xlsm)", re.IGNORECASE
)
_IMAGES = re.compile(
    r".*\.(tar|tgz|tar\.(gz|bz2|xz)|zip|jpe?g|png|bmp|gif|tiff?|webp|p[pg]m)", re.IGNORECASE
)


def load_source(source: str | Path, reading: Reading, seed: int) -> Dataset:
    """Fix a task's schema from a built-in name (a str) or a path, and return its records."""
    if isinstance(source, Path):
        dataset = _format_of(source).source(source, reading, seed)
    elif source in BUILT_IN:
        dataset = load_built_in(source, reading, seed)
    else:
        raise BadInput(
            f"{quoted(source)} is no built-in data set; use one of {choices(BUILT_IN, source)}"
        )
    if reading.scaling == "unit" and dataset.schema.dtype != "uint8":
        raise BadInput(f"{source}: `scaling: unit` is for images of bytes; use standard or none")
    return dataset


def load_own(path: Path, schema: Schema, reading: Reading = _DEFAULTS) -> Records:
    """Read a miner's own file into the task's schema.

    Of `reading`, only what describes this file counts: `decimal`, `encoding` and `sheet`.
    """
    return _format_of(path, schema).own(path, schema, reading)


def load_named_inputs(path: Path, schema: Schema, reading: Reading = _DEFAULTS) -> Inputs:
    """Read records to predict, which need no labels, with a name for each."""
    return _format_of(path, schema).inputs(path, schema, reading)


def load_inputs(path: Path, schema: Schema, reading: Reading = _DEFAULTS) -> Array:
    return load_named_inputs(path, schema, reading).x


def is_table(path: Path) -> bool:
    return bool(_TABLE.fullmatch(path.name)) and not turbofan.holds_runs(path, [path.name], None)


def _format_of(path: Path, schema: Schema | None = None) -> Format:
    """Choose by name. Each format's library is imported only for a file that needs it."""
    with reading_as(path, "data"):
        if not (path.is_file() or path.is_dir()):
            raise BadInput(f"{path}: there is no such file or folder; check the path")
        check_limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes")
        names = [file.name for file in path.iterdir()] if path.is_dir() else [path.name]
    if turbofan.holds_runs(path, names, schema):
        return turbofan
    if any(map(IMAGES_FILE.fullmatch, names)):
        return ArrayFormat(read_idx)
    if path.is_file() and is_table(path):
        from pocl_learning.data import tables

        return tables
    if path.is_dir() or _IMAGES.fullmatch(path.name):
        from pocl_learning.data.images import read_images

        return ArrayFormat(read_images)
    if path.suffix.lower() == ".npz":
        return ArrayFormat(read_npz)
    raise BadInput(
        f"{path}: its name shows no format that pocl reads; use .csv, .tsv, .parquet, .xlsx, .npz,"
        " a folder, tar or zip of images, *images-idx3-ubyte, train_FD001.txt or N-CMAPSS .h5"
    )
