"""FedAdagrad (Reddi et al., 2021): steps scaled by the sum of all squared changes."""

from collections.abc import Iterable

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.methods.fedavg import Combined
from pocl_learning.methods.fedopt import adapt
from pocl_learning.weights.tensors import Weights


def combine(
    before: Weights,
    state: Weights | None,
    winners: Iterable[Weights],
    learning_rate: float,
    tau: float,
    momentum: float,
) -> Combined:
    def accumulate(second: Array, square: Array) -> Array:
        return np.asarray(second + square)

    return adapt(before, state, winners, accumulate, learning_rate, momentum, tau)
