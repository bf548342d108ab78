"""FedAvg (McMahan et al., 2017), with equal weights, since nobody can check a sample count."""

from collections.abc import Callable, Iterable

import numpy as np

from pocl_learning.records import Array
from pocl_learning.tensors import Weights, role_of, rounded

Combined = tuple[Weights, Weights | None]
"""The next model and the method's next state."""


def combine(before: Weights, state: Weights | None, winners: Iterable[Weights]) -> Combined:
    return assemble(before, exact_mean(before, winners).pop), None


def exact_mean(before: Weights, winners: Iterable[Weights]) -> Weights:
    """The unrounded mean of each tensor that is not frozen, holding one winner at a time."""
    totals = {key: np.zeros(old.shape) for key, old in before.items() if role_of(key) != "frozen"}
    count = 0
    for winner in winners:
        for key, total in totals.items():
            total += winner[key]
        count += 1
        del winner
    if not count:
        raise ValueError("there is no winner to combine")
    for total in totals.values():
        total /= count
    return totals


def assemble(before: Weights, exact: Callable[[str], Array]) -> Weights:
    """Round each tensor's float64 value. Frozen tensors stay as they were."""
    return {
        key: before[key] if role_of(key) == "frozen" else rounded(exact(key), before[key])
        for key in sorted(before)
    }
