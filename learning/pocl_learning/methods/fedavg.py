"""FedAvg (McMahan et al., 2017), with equal weights, since nobody can check a sample count."""

from collections.abc import Callable, Iterable

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.weights.packing import spill
from pocl_learning.weights.tensors import Weights, blank, derive, forms_of, role_of, rounded

Combined = tuple[Weights, Weights | None]
"""The next model and the method's next state."""


def combine(before: Weights, state: Weights | None, winners: Iterable[Weights]) -> Combined:
    return assemble(before, exact_mean(before, winners)), None


def exact_mean(before: Weights, winners: Iterable[Weights]) -> Callable[[str], Array]:
    """The unrounded mean of each tensor that is not frozen, holding one winner at a time."""
    forms = forms_of(before)
    totals: Weights = {
        key: blank(forms[key].shape, "float64") for key in forms if role_of(key) != "frozen"
    }
    count = 0
    for winner in winners:
        totals, count = _add(totals, winner), count + 1
        del winner
    if not count:
        raise ValueError("there is no winner to combine")
    return derive(totals, lambda key: _update(np.divide, totals[key], count)).__getitem__


def assemble(before: Weights, exact: Callable[[str], Array]) -> Weights:
    """Round each tensor's float64 value. Frozen tensors stay as they were."""
    forms = forms_of(before)
    return derive(
        before,
        lambda key: before[key] if role_of(key) == "frozen" else rounded(exact(key), forms[key]),
    )


def _add(totals: Weights, winner: Weights) -> Weights:
    return spill(derive(totals, lambda key: _update(np.add, totals[key], winner[key])))


def _update(operation: np.ufunc, total: Array, other: Array | int) -> Array:
    """In place, unless the total is blank or was read from a file."""
    return np.asarray(operation(total, other, out=total if total.flags.writeable else None))
