"""FedYogi (Reddi et al., 2021): as FedAdam, but slower to forget large changes."""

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
    decay: float,
) -> Combined:
    def accumulate(second: Array, square: Array) -> Array:
        return np.asarray(second - (1 - decay) * square * np.sign(second - square))

    return adapt(before, state, winners, accumulate, learning_rate, momentum, tau)
