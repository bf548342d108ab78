"""FedAvgM (Hsu et al., 2019): the mean change, with momentum."""

from collections.abc import Iterable

from pocl_learning.data.records import Array
from pocl_learning.methods.fedavg import Combined
from pocl_learning.methods.fedopt import optimise
from pocl_learning.weights.tensors import Weights


def combine(
    before: Weights,
    state: Weights | None,
    winners: Iterable[Weights],
    learning_rate: float,
    momentum: float,
) -> Combined:
    def rule(change: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = momentum * velocity + change
        return learning_rate * velocity, velocity

    return optimise(before, state, winners, {"velocity": 0.0}, rule)
