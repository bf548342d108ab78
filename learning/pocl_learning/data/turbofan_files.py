"""Reading engines' runs from NASA's two layouts: C-MAPSS text and N-CMAPSS HDF5."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pocl_learning.data.limits import (
    MAX_TEXT_BYTES,
    MAX_UNPACKED_BYTES,
    check_limit,
    limited_lines,
    reading_as,
)
from pocl_learning.data.names import choices, quoted
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

_SETTINGS = ("setting1", "setting2", "setting3")
_COLUMNS = ("unit", "cycle", *_SETTINGS, *(f"sensor{n}" for n in range(1, 22)))
# The other seven sensors stay constant at one operating condition.
_WEAR_SENSORS = tuple(f"sensor{n}" for n in (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21))
_VIRTUAL_SENSORS = ("T40", "P30")


class Run(NamedTuple):
    unit: int
    readings: Array
    life: Array | None
    """Cycles left at each row, if that is known."""


class Fleet(NamedTuple):
    train: list[Run]
    test: list[Run]
    sensors: tuple[str, ...]
    every: int
    window: int
    """The layout's usual window, in rows."""
    long_runs: bool
    """Whether a row is a second of flight, and not a whole flight."""


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


def read_fleet(
    path: Path, sensors: tuple[str, ...] | None, every: int | None, *, with_test: bool
) -> Fleet:
    """Read the given sensors, or the layout's usual ones, from one row in `every`."""
    if is_hdf5(path):
        with reading_as(path, "N-CMAPSS HDF5"):
            return _n_cmapss(path, sensors, every or 10, with_test)
    with reading_as(path, "C-MAPSS text"):
        return _cmapss(path, sensors, every or 1, with_test)


def _cmapss(path: Path, sensors: tuple[str, ...] | None, every: int, with_test: bool) -> Fleet:
    if path.is_dir():
        found = sorted(f for f in path.iterdir() if re.fullmatch(r"(?i)train_.*\.txt", f.name))
        if len(found) != 1:
            names = choices(file.name for file in found)
            raise BadInput(f"{path}: its train_ files are {names}; give the path of one")
        path = found[0]
    test_path = _beside(path, "train_", "test_") if with_test else None
    rows = {file: _rows(file, len(_COLUMNS)) for file in (path, test_path) if file}
    if sensors is None:
        conditions = np.unique(rows[test_path or path][:, _COLUMNS.index("setting3")])
        sensors = _WEAR_SENSORS if len(conditions) <= 1 else (*_SETTINGS, *_WEAR_SENSORS)
    columns = _columns(path, sensors, _COLUMNS)
    train = _text_runs(path, rows[path], columns, every)
    test = _text_runs(test_path, rows[test_path], columns, every) if test_path else []
    return Fleet(train, test, sensors, every, window=30, long_runs=False)


def _beside(path: Path, prefix: str, other: str) -> Path | None:
    if not path.name.lower().startswith(prefix):
        return None
    name = other + path.name.lower().removeprefix(prefix)
    return next((file for file in sorted(path.parent.iterdir()) if file.name.lower() == name), None)


def _rows(path: Path, width: int) -> Array:
    check_limit(path, path.stat().st_size, MAX_TEXT_BYTES, "bytes")
    rows = []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(limited_lines(path, file), start=1):
            if not line.strip():
                continue
            try:
                row = np.array(line.split(), dtype=np.float64)
            except ValueError:
                row = np.empty(0)
            if len(row) != width or not (np.abs(row) < 2**31).all():
                raise BadInput(
                    f"{path}, line {number}: {quoted(line.strip())} is not {width} number(s) with"
                    " spaces between them; correct or remove the line"
                )
            rows.append(row)
    return np.array(rows).reshape(len(rows), width)


def _text_runs(path: Path, rows: Array, columns: list[int], every: int) -> list[Run]:
    """Runs end in failure, but for those of a test_ file, whose RUL_ file says what was left."""
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    units, starts = np.unique(rows[:, 0], return_index=True)
    if (units != np.floor(units)).any():
        raise BadInput(f"{path}: the first column must hold each engine's whole number")
    left: Array | None = np.zeros(len(units))
    if path.name.lower().startswith("test_"):
        answers = _beside(path, "test_", "rul_")
        left = _rows(answers, 1)[:, 0] if answers else None
    if left is not None and len(left) != len(units):
        raise BadInput(
            f"{path}: has {len(units)} engines, but its RUL_ file has {len(left)} lines;"
            " give one line for each engine"
        )
    runs = []
    for at, run in enumerate(np.split(rows, starts)[1:]):
        if (repeats := np.diff(run[:, 1]) == 0).any():
            raise BadInput(
                f"{path}: unit {units[at]:.0f} has cycle {run[repeats.argmax(), 1]:g} twice;"
                " give each engine a number of its own"
            )
        kept = run[(len(run) - 1) % every :: every]
        life = None if left is None else left[at] + run[-1, 1] - kept[:, 1]
        runs.append(Run(int(units[at]), kept[:, columns].astype(np.float32), life))
    return runs


def _n_cmapss(path: Path, sensors: tuple[str, ...] | None, every: int, with_test: bool) -> Fleet:
    import h5py

    with h5py.File(path, "r") as file:

        def array(name: str) -> Any:
            if name not in file:
                raise BadInput(f"{path}: has no array {name}; use a file in N-CMAPSS's layout")
            return file[name]

        def names(group: str) -> list[str]:
            check_limit(path, array(f"{group}_var").size, 1000, "column names")
            return [name.strip() for name in array(f"{group}_var")[()].astype(str).ravel().tolist()]

        measured = [*names("W"), *names("X_s")]
        sensors = sensors or (*measured, *_VIRTUAL_SENSORS)
        every_name = [*measured, *names("X_v")]
        columns = _columns(path, sensors, every_name)

        def runs(part: str) -> list[Run]:
            arrays = [array(f"{name}_{part}") for name in ("A", "Y", "W", "X_s", "X_v")]
            size = sum(8 * math.prod(each.shape) for each in arrays) // every
            check_limit(path, size, MAX_UNPACKED_BYTES, "bytes of readings", "raise `every`")
            about, life, *groups = (each[::every] for each in arrays)
            readings = np.hstack(groups)
            if {len(about), len(life)} != {len(readings)} or readings.shape[1] != len(every_name):
                raise BadInput(f"{path}: its _{part} arrays do not match in size; fetch it again")
            readings, life = readings[:, columns].astype(np.float32), life.reshape(len(life))
            if not (finite := np.isfinite(readings).all(axis=1) & np.isfinite(life)).all():
                row = finite.argmin() * every + 1
                raise BadInput(f"{path}, {part} row {row}: holds NaN or infinity; correct it")
            units = about[:, 0].astype(np.int32)
            return [Run(int(u), readings[units == u], life[units == u]) for u in np.unique(units)]

        test = runs("test") if with_test and "A_test" in file else []
        return Fleet(runs("dev"), test, sensors, every, window=50, long_runs=True)


def _columns(path: Path, sensors: tuple[str, ...], names: tuple[str, ...] | list[str]) -> list[int]:
    if missing := [sensor for sensor in sensors if sensor not in names]:
        raise BadInput(f"{path}: lacks the sensors {choices(missing)}; use the task's own layout")
    return [names.index(sensor) for sensor in sensors]
