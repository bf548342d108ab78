"""The size of an update: measuring, checking, clipping and paying for it.

Several machines must reach the same bits, so all arithmetic is float64, element by element or
summed in a fixed order. BLAS (`dot`, `norm`) chooses its order by processor and is never used.
"""

import math
from collections.abc import Sequence

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput
from pocl_learning.weights.tensors import Weights, derive, forms_of, role_of, rounded, slices

BILLION = 10**9


def update_norms(after: Weights, before: Weights) -> tuple[int, ...]:
    """Each tensor's L2 change in billionths, rounded up so that 0 means unchanged."""
    norms = []
    for key in sorted(before):
        norm = math.sqrt(_total(np.square, after[key], before[key]))
        if not math.isfinite(norm):
            raise BadInput(f"tensor {key} holds values that are not finite")
        norms.append(math.ceil(norm * BILLION))
    return tuple(norms)


def check_update(after: Weights, before: Weights, declared: Sequence[int]) -> None:
    """Raise unless `after` is a valid model of `before`'s form, with the norms declared."""
    if strays := after.keys() ^ before.keys():
        raise BadInput(f"its tensors are not the model's: {min(strays)[:80]} is missing or extra")
    for key, old in forms_of(before).items():
        new = forms_of(after)[key]
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise BadInput(f"tensor {key} is {new.dtype} {new.shape}, not {old.dtype} {old.shape}")
    if len(declared) != len(before):
        raise BadInput(f"it declared {len(declared)} norms for {len(before)} tensors")
    for key, norm, claim in zip(sorted(before), update_norms(after, before), declared, strict=True):
        if norm != claim:
            raise BadInput(f"tensor {key} moved by {norm} billionths, not the declared {claim}")
        if role_of(key) == "frozen" and norm:
            raise BadInput(f"tensor {key} is frozen, but it changed")
        if role_of(key) == "variance" and (after[key] < 0).any():
            raise BadInput(f"tensor {key} holds a negative variance")


def clip(after: Weights, before: Weights, norms: Sequence[int], bounds: Sequence[int]) -> Weights:
    """Shorten each tensor's update to its bound. A tensor within its bound is not copied."""
    triples = zip(sorted(before), norms, bounds, strict=True)
    shares = {key: bound / norm for key, norm, bound in triples if norm > bound}
    return derive(
        before,
        lambda key: (
            _part_way(before[key], after[key], shares[key]) if key in shares else after[key]
        ),
    )


def without_last_step(after: Weights, before: Weights, previous: Weights) -> Weights:
    """Take out of each trained tensor's update the part that only goes on as the last step did."""

    def make(key: str) -> Array:
        new, old = after[key], before[key]
        if role_of(key) != "trained" or new.dtype.kind != "f":
            return new
        older, along, length = previous[key], 0.0, 0.0
        for one, two, three in slices(older, old, new):
            step = np.subtract(two, one, dtype=np.float64)
            along += float((step * (three - two)).sum())
            length += float(np.square(step, out=step).sum())
        if along <= 0:
            return new
        result = np.empty(new.shape, new.dtype)
        for out, one, two, three in slices(result, older, old, new):
            out[:] = three - (two - one) * (along / length)
        return result

    return derive(before, make)


def contribution(after: Weights, before: Weights) -> float:
    """The PoCL paper's Eq. 1: the mean over tensors of the mean absolute change."""
    changes = (_total(np.abs, after[key], old) / max(old.size, 1) for key, old in before.items())
    return math.fsum(changes) / len(before)


def distance(after: Weights, before: Weights) -> float:
    """The L2 change of the whole model as a share of `before`'s norm, unless that is 0."""
    norm = math.fsum(
        _total(np.square, old, np.broadcast_to(0.0, old.size)) for old in before.values()
    )
    return math.sqrt(squared_distance(after, before) / (norm or 1.0))


def squared_distance(one: Weights, other: Weights) -> float:
    """Over the tensors that `other` has."""
    return math.fsum(_total(np.square, one[key], tensor) for key, tensor in other.items())


def _total(measure: np.ufunc, after: Array, before: Array) -> float:
    total = 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for new, old in slices(after, before):
            change = new.astype(np.float64)
            change -= old
            total += float(measure(change, out=change).sum())
    return total


def _part_way(before: Array, after: Array, share: float) -> Array:
    result = np.empty(before.shape, before.dtype)
    for out, old, new in slices(result, before, after):
        exact = new.astype(np.float64)
        exact -= old
        exact *= share
        exact += old
        out[:] = rounded(exact, out)
    return result
