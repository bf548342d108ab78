"""Local optimisers, with Keras's formulas and defaults.

Keras's own keep their state in variables on TensorFlow, which threads could not share.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pocl_learning.keras.backends.interface import Tensor

EPSILON = 1e-7

Rule = Callable[..., tuple[Tensor, ...]]
"""(gradient, *moments) -> (what to subtract from the tensor, *moments)."""


class Optimizer(NamedTuple):
    moments: int
    """How many arrays it keeps for each tensor. They start at zero."""
    rule: Callable[[Any, float, Tensor], Rule]
    """From `keras.ops`, the learning rate and the number of the step, counted from 1."""


def _sgd(ops: Any, rate: float, count: Tensor) -> Rule:
    return lambda gradient: (gradient * rate,)


def _momentum(ops: Any, rate: float, count: Tensor) -> Rule:
    def rule(gradient: Tensor, velocity: Tensor) -> tuple[Tensor, ...]:
        velocity = velocity * 0.9 + gradient
        return velocity * rate, velocity

    return rule


def _rmsprop(ops: Any, rate: float, count: Tensor) -> Rule:
    def rule(gradient: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        second = second * 0.9 + ops.square(gradient) * 0.1
        return gradient * rate * ops.rsqrt(second + EPSILON), second

    return rule


def _adam(ops: Any, rate: float, count: Tensor) -> Rule:
    # The moments are kept without their factors (1 - beta), which go into two scalars instead.
    # That saves two passes over every tensor.
    unit = 0.001**0.5
    size = rate * 0.1 / unit * ops.sqrt(1 - ops.power(0.999, count)) / (1 - ops.power(0.9, count))

    def rule(gradient: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        first = first * 0.9 + gradient
        second = second * 0.999 + ops.square(gradient)
        return first / (ops.sqrt(second) + EPSILON / unit) * size, first, second

    return rule


OPTIMIZERS = {
    "adam": Optimizer(2, _adam),
    "rmsprop": Optimizer(1, _rmsprop),
    "sgd": Optimizer(0, _sgd),
    "momentum": Optimizer(1, _momentum),
}
