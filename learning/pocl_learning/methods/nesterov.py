"""The mean change with Nesterov's momentum, restarted as O'Donoghue and Candès (2015) propose."""

from collections.abc import Iterable

from pocl_learning.data.records import Array
from pocl_learning.methods.fedavg import Combined
from pocl_learning.methods.fedopt import optimise
from pocl_learning.weights.tensors import Weights


def combine(
    before: Weights, state: Weights | None, winners: Iterable[Weights], momentum: float
) -> Combined:
    """A tensor whose change opposes its velocity has overshot, so it takes the plain mean."""

    def rule(change: Array, velocity: Array) -> tuple[Array, ...]:
        if (change * velocity).sum() < 0:
            return change, change
        velocity = momentum * velocity + change
        return change + momentum * velocity, velocity

    return optimise(before, state, winners, {"velocity": 0.0}, rule, "float32")
