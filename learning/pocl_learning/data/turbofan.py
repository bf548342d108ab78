"""Remaining useful life of turbofan engines: runs to failure, cut into windows."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pocl_learning.data.dataset import Dataset, Inputs, draw_test
from pocl_learning.data.limits import MAX_UNPACKED_BYTES, check_limit
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array, Records
from pocl_learning.data.scaling import fit_scaling
from pocl_learning.data.schema import Schema
from pocl_learning.data.turbofan_files import Run, is_hdf5, read_fleet
from pocl_learning.data.turbofan_windows import ENGINE_COLUMN, LIFE_CAP, Windows
from pocl_learning.errors import BadInput

_CMAPSS = re.compile(r".*FD\d{3}.*\.txt", re.IGNORECASE)


def holds_runs(path: Path, names: Sequence[str], schema: Schema | None) -> bool:
    """Whether a path is turbofan data. `names` are a folder's files, or the file's own name."""
    expected = schema is not None and schema.windows is not None
    return is_hdf5(path) or (expected and _is_text(path)) or any(map(_CMAPSS.fullmatch, names))


def source(path: Path, reading: Reading, seed: int) -> Dataset:
    fleet = read_fleet(path, None, reading.every, with_test=True)
    train, test = fleet.train, fleet.test
    if not test:
        held = draw_test(path, len(train), seed, "engines")
        test = [run for run, out in zip(train, held, strict=True) if out]
        train = [run for run, out in zip(train, held, strict=True) if not out]
    length = reading.window or fleet.window
    stride = reading.stride or (length if fleet.long_runs else 1)
    windows = Windows(fleet.sensors, fleet.every, stride, reading.life_cap or LIFE_CAP)
    readings = np.concatenate([run.readings for run in test])
    longest = min(windows.life_cap, max(float(_life(path, run).max()) for run in test)) or 1.0
    schema = Schema(
        shape=(length, len(fleet.sensors)),
        dtype="float32",
        target_offset=longest / 2,
        target_scale=longest / 3,
        windows=windows,
        **fit_scaling(readings, unscaled=reading.scaling == "none"),
    )
    # C-MAPSS stops its test engines early, and is scored on each one's last window.
    last_only = bool(fleet.test) and not fleet.long_runs
    tested = _records(path, test, schema, last_only=last_only)
    return Dataset(schema, _records(path, train, schema), tested)


def own(path: Path, schema: Schema, reading: Reading) -> Records:
    windows = _windows(path, schema)
    fleet = read_fleet(path, windows.sensors, windows.every, with_test=False)
    return _records(path, fleet.train, schema)


def inputs(path: Path, schema: Schema, reading: Reading) -> Inputs:
    """Each engine's last window: of the test engines, where the path holds both kinds."""
    windows = _windows(path, schema)
    fleet = read_fleet(path, windows.sensors, windows.every, with_test=not _is_text(path))
    runs = fleet.test or fleet.train
    x = np.empty((len(runs), *schema.shape), np.float32)
    for at, run in enumerate(runs):
        x[at] = _cut(run, np.array([len(run.readings) - 1]), schema.shape[0])[0]
    return Inputs(x, ENGINE_COLUMN, [run.unit for run in runs])


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _windows(path: Path, schema: Schema) -> Windows:
    if schema.windows is None:
        raise BadInput(f"{path}: holds turbofan runs, and the task does not; give it its own kind")
    return schema.windows


def _life(path: Path, run: Run) -> Array:
    if run.life is None:
        raise BadInput(
            f"{path}: the test engines stop before they fail, so their remaining life is unknown;"
            " put their RUL_ file beside them"
        )
    return run.life


def _records(path: Path, runs: Sequence[Run], schema: Schema, last_only: bool = False) -> Records:
    windows, length = _windows(path, schema), schema.shape[0]
    ends = []
    for run in runs:
        last = len(run.readings) - 1
        first = last if last_only else min(last, length - 1)
        ends.append(np.arange(last, first - 1, -windows.stride)[::-1])
    count = sum(map(len, ends))
    size = 4 * count * length * len(windows.sensors)
    check_limit(path, size, MAX_UNPACKED_BYTES, "bytes of windows", "raise `stride` or `every`")
    x = np.empty((count, *schema.shape), np.float32)
    y, engines = np.empty(count, np.float32), np.empty(count, np.int32)
    start = 0
    for run, own_ends in zip(runs, ends, strict=True):
        rows = slice(start, start + len(own_ends))
        x[rows] = _cut(run, own_ends, length)
        y[rows] = np.minimum(_life(path, run)[own_ends], windows.life_cap)
        engines[rows] = run.unit
        start = rows.stop
    return Records(x, y, engines)


def _cut(run: Run, ends: Array, length: int) -> Array:
    """The windows that end at these rows. A run shorter than one repeats its first row."""
    return run.readings[np.maximum(0, ends[:, None] + np.arange(1 - length, 1))]
