"""Records as an artifact: safetensors, the same bytes for the same records."""

import numpy as np
import safetensors.numpy

from pocl_learning.data.limits import MAX_UNPACKED_BYTES, check_limit, reading_as
from pocl_learning.data.records import Records
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput

VERSION = 1
_WHERE = "the records artifact"


def dump_records(records: Records) -> bytes:
    """A table's cells stay behind: the columns that a model ignores often identify people."""
    tensors = {"version": np.array([VERSION], np.int32), "x": records.x, "y": records.y}
    if records.engines is not None:
        tensors["engines"] = records.engines
    return safetensors.numpy.save({name: np.ascontiguousarray(t) for name, t in tensors.items()})


def load_records(data: bytes, schema: Schema) -> Records:
    """Read untrusted bytes. Finite records outside the schema's range pass; see `Schema.admits`."""
    check_limit(_WHERE, len(data), MAX_UNPACKED_BYTES, "bytes")
    with reading_as(_WHERE, "safetensors"):
        tensors = safetensors.numpy.load(data)
    version = tensors.pop("version", None)
    if version is not None and not np.array_equal(version, [VERSION]):
        raise BadInput(f"{_WHERE}: its format is not version {VERSION}; upgrade pocl")
    if version is None or tensors.keys() - {"engines"} != {"x", "y"}:
        raise BadInput(f"{_WHERE}: does not hold records; publish the data set again")
    x, y, engines = tensors["x"], tensors["y"], tensors.get("engines")
    if x.shape[1:] != schema.shape or x.dtype != schema.dtype:
        raise _misfit(f"its inputs are {x.dtype} {x.shape[1:]}, not {schema.dtype} {schema.shape}")
    if y.shape != x.shape[:1] or y.dtype != (np.int32 if schema.classes else np.float32):
        raise _misfit(f"{len(x)} records have labels of {y.dtype} {y.shape}")
    if engines is not None and (engines.shape != y.shape or engines.dtype != np.int32):
        raise _misfit(f"{len(x)} records have engines of {engines.dtype} {engines.shape}")
    if (np.isinf(x) if schema.columns else ~np.isfinite(x)).any() or not np.isfinite(y).all():
        raise _misfit("it holds numbers that are not finite")
    if schema.classes and ((y < 0) | (y >= len(schema.classes))).any():
        raise _misfit(f"it holds labels outside the task's {len(schema.classes)} classes")
    for at, column in enumerate(schema.columns):
        indices = np.arange(len(column.categories))
        if column.categories and not (np.isnan(x[:, at]) | np.isin(x[:, at], indices)).all():
            raise _misfit(f"column {at + 1} holds a category that the task lacks")
    return Records(x, y, engines)


def _misfit(reason: str) -> BadInput:
    return BadInput(f"{_WHERE}: {reason}; publish records that fit the task")
