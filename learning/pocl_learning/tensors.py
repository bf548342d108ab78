"""A model's weights, and their bytes in the safetensors format.

A key is a tensor's position, its name and, unless gradients train it, its role:
`0000.kernel`, `0005.moving_variance:variance`.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
import numpy as np
import safetensors.numpy

from pocl_learning.errors import BadInput
from pocl_learning.records import Array

Weights = dict[str, Array]
Role = Literal["trained", "statistic", "variance", "frozen"]
"""A statistic follows the data, as batch norm's mean does. A variance is one that is never
negative."""

MAX_HEADER_BYTES = 16 << 20
SLICE = 1 << 15
"""Values worked on at once. It sets the order of sums, so every aggregator must use the same."""

_MARKED: tuple[Role, ...] = ("statistic", "variance", "frozen")
_DTYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1",
    "U64": "<u8", "U32": "<u4", "U16": "<u2", "U8": "u1", "BOOL": "?",
}  # fmt: skip

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=32)]
    data_offsets: tuple[_Count, _Count]


def make_key(position: int, name: str, role: Role) -> str:
    return f"{position:04d}.{name}" + ("" if role == "trained" else f":{role}")


def role_of(key: str) -> Role:
    return next((role for role in _MARKED if key.endswith(f":{role}")), "trained")


def slices(*tensors: Array) -> Iterator[tuple[Array, ...]]:
    """Walk tensors of one size together, in flat views that fit a core's cache."""
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, flat[0].size, SLICE):
        yield tuple(tensor[start : start + SLICE] for tensor in flat)


def rounded(exact: Array, like: Array) -> Array:
    """Round float64 values to the dtype of another tensor."""
    return np.asarray(exact if like.dtype.kind == "f" else np.rint(exact)).astype(like.dtype)


def dump(tensors: Weights, author: str | None = None) -> bytes:
    """Equal tensors and authors give equal bytes."""
    # The library reads raw memory whatever the strides, and orders several metadata keys at random.
    dense = {key: np.asarray(tensor, order="C") for key, tensor in tensors.items()}
    return safetensors.numpy.save(dense, None if author is None else {"author": author})


def load(data: bytes | memoryview) -> Weights:
    """Views of untrusted bytes, writable only if those are. The library's reader would copy."""
    length = int.from_bytes(data[:8], "little")
    if not 0 < length <= min(MAX_HEADER_BYTES, len(data) - 8):
        raise BadInput("these bytes are not weights in the safetensors format")
    body = memoryview(data)[8 + length :]
    try:
        header = msgspec.json.decode(data[8 : 8 + length], type=dict[str, msgspec.Raw])
        header.pop("__metadata__", None)
        entries = {key: msgspec.json.decode(raw, type=_Entry) for key, raw in header.items()}
        _check_layout(entries, len(body))
        return {key: _view(body, entries[key]) for key in sorted(entries)}
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"the weights are damaged: {error}") from error


def _check_layout(entries: dict[str, _Entry], size: int) -> None:
    reached = 0
    for key, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        if entry.dtype not in _DTYPES:
            raise ValueError(f"{key} has the unknown dtype {entry.dtype}")
        end = reached + math.prod(entry.shape) * np.dtype(_DTYPES[entry.dtype]).itemsize
        if entry.data_offsets != (reached, end):
            raise ValueError(f"{key} does not lie where its shape says")
        reached = end
    if reached != size:
        raise ValueError(f"they should hold {reached} bytes of values, not {size}")


def _view(body: memoryview, entry: _Entry) -> Array:
    return np.frombuffer(body[slice(*entry.data_offsets)], _DTYPES[entry.dtype]).reshape(
        entry.shape
    )
