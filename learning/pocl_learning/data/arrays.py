"""From labelled arrays, whatever file they came in, to a schema and records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from pocl_learning.data.dataset import Dataset, Inputs, draw_test
from pocl_learning.data.labels import are_quantities, class_indices, fix_classes
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array, Records
from pocl_learning.data.scaling import Scaling, fit_scaling, target_scaling
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput

MAX_SEPARATE_FEATURES = 256
"""Longer rows are taken for pixels or samples of one signal, which share one scale."""


class Part(NamedTuple):
    """Arrays as a file holds them. `where` names them in messages."""

    where: str
    x: Array
    y: Array | None
    files: Sequence[str] | None = None


class Parts(NamedTuple):
    train: Part
    test: Part | None = None


@dataclass(frozen=True)
class ArrayFormat:
    """A format that only has to fetch arrays. `read` is told the task's shape, once it has one."""

    read: Callable[[Path, Reading, tuple[int, ...] | None], Parts]

    def source(self, path: Path, reading: Reading, seed: int) -> Dataset:
        return array_dataset(self.read(path, reading, None), reading, seed)

    def own(self, path: Path, schema: Schema, reading: Reading) -> Records:
        return _records(self.read(path, reading, schema.shape).train, schema)

    def inputs(self, path: Path, schema: Schema, reading: Reading) -> Inputs:
        train, test = self.read(path, reading, schema.shape)
        part = test or train
        x = _inputs(part, schema)
        if part.files is None:
            return Inputs(x, "row", range(1, len(x) + 1))
        return Inputs(x, "file", part.files)


def array_dataset(parts: Parts, reading: Reading, seed: int, brightest: int = 255) -> Dataset:
    given = [part for part in parts if part is not None]
    for part in given:
        _check_numbers(part)
        if not part.x.size:
            raise BadInput(f"{part.where}: holds no records; add some")
    train, test = parts
    labels = [_labels(part) for part in given]
    if len({y.dtype.kind == "U" for y in labels}) > 1:
        raise BadInput(
            f"{train.where}: one part's labels are text and the other's numbers; use one"
        )
    classes = _classes(train.where, np.concatenate(labels), reading)
    if test is None:
        held = draw_test(train.where, len(train.x), seed)
        schema = _schema(train.x, train.x[held], classes, reading, brightest)
        records = _records(train, schema)
        kept, tested = records.take(~held), records.take(held)
    else:
        sample = _shaped(test, train.x.shape[1:] or (1,))
        schema = _schema(train.x, sample, classes, reading, brightest)
        kept, tested = _records(train, schema), _records(test, schema)
    offset, scale = target_scaling(tested.y, classes)
    schema = msgspec.structs.replace(schema, target_offset=offset, target_scale=scale)
    return Dataset(schema, kept, tested)


def _classes(where: str, y: Array, reading: Reading) -> tuple[str, ...]:
    if reading.kind == "regression":
        return ()
    if not (reading.kind or reading.classes or y.dtype.kind in "Ub") and are_quantities(y):
        return ()
    return fix_classes(where, y.astype(str).tolist(), reading)


def _schema(
    train: Array, test: Array, classes: tuple[str, ...], reading: Reading, brightest: int
) -> Schema:
    shape = train.shape[1:] or (1,)
    dtype: Literal["uint8", "int32", "float32"]
    pixels = train.dtype == np.uint8 and (len(shape) > 1 or shape[0] > MAX_SEPARATE_FEATURES)
    if pixels and reading.scaling != "standard":
        dtype, scale = "uint8", 1.0 if reading.scaling == "none" else float(brightest)
        scaling = Scaling(low=(0.0,), high=(float(brightest),), offset=(0.0,), scale=(scale,))
    else:
        grey = len(shape) == 2 and shape[0] == shape[1]
        features = 1 if grey or shape[-1] > MAX_SEPARATE_FEATURES else shape[-1]
        rows = test.reshape(-1, features).astype(np.float32)
        dtype, scaling = "float32", fit_scaling(rows, unscaled=reading.scaling == "none")
        if len(shape) == 1 and reading.scaling != "standard" and _are_ids(train) and _are_ids(test):
            # An embedding takes them unscaled, and fails on one outside its vocabulary.
            dtype = "int32"
            scaling["low"], scaling["high"] = (0.0,), (float(max(train.max(), test.max())),)
    return Schema(shape=shape, dtype=dtype, classes=classes, **scaling)


def _are_ids(x: Array) -> bool:
    return bool(x.dtype.kind in "iu" and x.min() >= 0 and x.max() < 2**31)


def _records(part: Part, schema: Schema) -> Records:
    x, y = _inputs(part, schema), _labels(part)

    def place(at: int) -> str:
        return f"{part.where}, {part.files[at] if part.files else f'record {at + 1}'}"

    if schema.classes:
        return Records(x, class_indices(y.astype(str).tolist(), schema.classes, place))
    if y.dtype.kind == "U" and len(y):
        raise BadInput(f"{part.where}: the labels are text, but the task predicts a number")
    return Records(x, y.astype(np.float32))


def _inputs(part: Part, schema: Schema) -> Array:
    if part.x.shape[:1] == (0,):
        return np.empty((0, *schema.shape), schema.dtype)
    if schema.columns:
        raise BadInput(f"{part.where}: the task knows its columns by name; give it a table")
    _check_numbers(part)
    x = _shaped(part, schema.shape)
    with np.errstate(invalid="ignore"):
        cast = x.astype(schema.dtype, copy=False)
    if schema.dtype != "float32" and cast is not x and not np.array_equal(cast, x):
        raise BadInput(
            f"{part.where}: the task takes whole numbers from {schema.low[0]:g} to"
            f" {schema.high[0]:g} ({schema.dtype}), but these run from {x.min():g} to"
            f" {x.max():g} ({x.dtype}); save the raw values, unscaled"
        )
    return cast


def _shaped(part: Part, shape: tuple[int, ...]) -> Array:
    """The inputs in the given shape, from which theirs may differ by axes of length 1."""
    found = part.x.shape[1:]
    if [n for n in found if n != 1] != [n for n in shape if n != 1]:
        raise BadInput(
            f"{part.where}: a record has the shape {found}, but the task's have {shape};"
            " reshape them"
        )
    return part.x.reshape(len(part.x), *shape)


def _check_numbers(part: Part) -> None:
    x = part.x
    if x.ndim == 0 or x.dtype.kind not in "biuf":
        raise BadInput(
            f"{part.where}: the inputs are {x.dtype} {x.shape}; save an array of numbers"
        )
    if x.dtype.kind == "f":
        _check_finite(part.where, "input", x)


def _check_finite(where: str, what: str, values: Array) -> None:
    fits = (np.abs(values) <= np.finfo(np.float32).max).all(axis=tuple(range(1, values.ndim)))
    if not fits.all():
        raise BadInput(
            f"{where}, record {fits.argmin() + 1}: the {what} is NaN, infinite or too large;"
            " correct it or remove the record"
        )


def _labels(part: Part) -> Array:
    """One label for each record, from a vector, a column or one-hot rows."""
    y = part.y
    if y is None:
        raise BadInput(f"{part.where}: has no labels; add them")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.size and y.dtype.kind in "biuf":
        one_hot = (((y == 0) | (y == 1)).all(axis=1) & ((y == 1).sum(axis=1) == 1)).all()
        y = y.argmax(axis=1) if one_hot else y
    if y.shape != part.x.shape[:1] or y.dtype.kind not in "biufUS":
        raise BadInput(
            f"{part.where}: {len(part.x)} records have labels of {y.dtype} {y.shape};"
            " give one number or text for each record"
        )
    if y.dtype.kind == "f":
        _check_finite(part.where, "label", y)
    return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
