"""A model's weights: in memory, or for a large model one tensor at a time.

A key is a tensor's position, its name and, unless gradients train it, its role:
`0000.kernel`, `0005.moving_variance:variance`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from pocl_learning.data.records import Array

Weights = Mapping[str, Array]
Role = Literal["trained", "statistic", "variance", "frozen"]
"""A statistic follows the data, as batch norm's mean does. A variance is one that is never
negative."""

LARGE = 64 << 20
"""Weights of more bytes than this are streamed."""
SLICE = 1 << 15
"""Values worked on at once. It sets the order of sums, so every aggregator must use the same."""

_MARKED: tuple[Role, ...] = ("statistic", "variance", "frozen")


class Streamed(Weights):
    """Weights that read or compute a tensor each time that it is asked for."""

    def __init__(self, forms: Weights, make: Callable[[str], Array]) -> None:
        self.forms = {key: blank(form.shape, form.dtype) for key, form in forms.items()}
        self._make = make

    def __getitem__(self, key: str) -> Array:
        if key not in self.forms:
            raise KeyError(key)
        return self._make(key)

    def __contains__(self, key: object) -> bool:
        return key in self.forms

    def __iter__(self) -> Iterator[str]:
        return iter(self.forms)

    def __len__(self) -> int:
        return len(self.forms)


def forms_of(weights: Weights) -> Weights:
    """Arrays with the tensors' shapes and dtypes, at no cost."""
    return weights.forms if isinstance(weights, Streamed) else weights


def count_bytes(weights: Weights) -> int:
    return sum(form.nbytes for form in forms_of(weights).values())


def derive(like: Weights, make: Callable[[str], Array]) -> Weights:
    """Weights of the same forms. `make` may be called for a key at any time, and again."""
    if count_bytes(like) > LARGE:
        return Streamed(forms_of(like), make)
    return {key: make(key) for key in like}


def blank(shape: Sequence[int], dtype: DTypeLike = "float32") -> Array:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), tuple(shape))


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
