"""The mean change with Nesterov's momentum, which fades when the changes stop agreeing."""

from collections.abc import Iterable

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.methods import fedavg
from pocl_learning.methods.fedavg import Combined
from pocl_learning.methods.fedopt import optimise
from pocl_learning.weights.clipping import cosine
from pocl_learning.weights.tensors import Weights, role_of

TRUST = 3.0
"""A tensor's momentum is at most this many times the cosine of its change and its velocity."""


def combine(
    before: Weights, state: Weights | None, winners: Iterable[Weights], momentum: float
) -> Combined:
    """After an overshoot, and in the first step, that leaves the plain mean.

    So one setting serves both light local training, which gains most from momentum, and heavy
    training, whose changes soon stop agreeing.

    A model with batch norm always gets the plain mean: its statistics were taken at the winners'
    weights, and need not fit those that a step beyond them reaches.
    """
    if any(role_of(key) in ("statistic", "variance") for key in before):
        return fedavg.combine(before, state, winners)

    def rule(change: Array, velocity: Array) -> tuple[Array, ...]:
        agreement = cosine(change, np.broadcast_to(velocity, change.shape))
        share = min(momentum, TRUST * max(0, agreement))
        velocity = share * velocity + change
        return change + share * velocity, velocity

    return optimise(before, state, winners, {"velocity": 0.0}, rule, "float32")
