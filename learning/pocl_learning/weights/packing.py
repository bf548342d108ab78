"""Weights in the safetensors format, a tensor at a time.

The `safetensors` library cannot do this. It writes only tensors that are all in memory, and reads
lazily only a whole file with a path, whereas ours are nameless or begin with a draft's claims.
"""

import io
import math
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Annotated

import msgspec
import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput
from pocl_learning.weights import tensors
from pocl_learning.weights.tensors import Streamed, Weights, blank, count_bytes, forms_of

MAX_HEADER_BYTES = 16 << 20

_DTYPES = {
    "U64": "<u8", "I64": "<i8", "F64": "<f8", "F32": "<f4", "U32": "<u4", "I32": "<i4",
    "F16": "<f2", "U16": "<u2", "I16": "<i2", "I8": "|i1", "U8": "|u1", "BOOL": "|b1",
}  # fmt: skip
"""In the order in which the library lays tensors out."""
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=32)]
    data_offsets: tuple[_Count, _Count]


def dump(weights: Weights, author: str | None = None) -> bytes:
    """Equal tensors and authors give equal bytes."""
    return b"".join(_pieces(weights, author))


def load(data: bytes) -> Weights:
    return read(io.BytesIO(data))


def pack(weights: Weights, author: str | None = None) -> IO[bytes]:
    """What `dump` gives, as an open file: for large weights, a temporary one on the disk."""
    if count_bytes(weights) <= tensors.LARGE:
        return io.BytesIO(dump(weights, author))
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.writelines(_pieces(weights, author))
    file.seek(0)
    return file


def spill(weights: Weights) -> Weights:
    """Compute streamed weights once, and let go of all that they were made from."""
    return read(pack(weights)) if isinstance(weights, Streamed) else weights


def read(file: IO[bytes]) -> Weights:
    """The untrusted weights in the rest of a file, which is closed once they are done with it."""
    try:
        entries, forms = _read_header(file)
    except BaseException:
        file.close()
        raise
    start, lock = file.tell(), threading.Lock()

    def fetch(key: str) -> Array:
        (begin, end), form = entries[key].data_offsets, forms[key]
        with lock:
            file.seek(start + begin)
            data = file.read(end - begin)
        return np.frombuffer(data, form.dtype).reshape(form.shape)

    weakref.finalize(fetch, file.close)
    return tensors.derive(forms, fetch)


def _pieces(weights: Weights, author: str | None) -> Iterator[bytes | memoryview]:
    forms, kinds = forms_of(weights), list(_NAMES)
    keys = sorted(forms, key=lambda key: (kinds.index(forms[key].dtype.str), key))
    header: dict[str, object] = {} if author is None else {"__metadata__": {"author": author}}
    reached = 0
    for key in keys:
        form = forms[key]
        header[key] = _Entry(_NAMES[form.dtype.str], form.shape, (reached, reached + form.nbytes))
        reached += form.nbytes
    text = msgspec.json.encode(header)
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for key in keys:
        yield np.ravel(weights[key]).data


def _read_header(file: IO[bytes]) -> tuple[dict[str, _Entry], Weights]:
    start = file.tell()
    size = file.seek(0, io.SEEK_END) - start - 8
    file.seek(start)
    length = int.from_bytes(file.read(8), "little")
    if not 0 < length <= min(MAX_HEADER_BYTES, size):
        raise BadInput("these bytes are not weights in the safetensors format")
    try:
        header = msgspec.json.decode(file.read(length), type=dict[str, msgspec.Raw])
        header.pop("__metadata__", None)
        entries = {key: msgspec.json.decode(header[key], type=_Entry) for key in sorted(header)}
        _check_layout(entries, size - length)
        return entries, {key: blank(e.shape, _DTYPES[e.dtype]) for key, e in entries.items()}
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
