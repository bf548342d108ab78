"""One step of training, written once for both back ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pocl_learning import backend
from pocl_learning.keras import backends
from pocl_learning.keras.backends.interface import Tensor
from pocl_learning.keras.model import Model
from pocl_learning.keras.optimizers import OPTIMIZERS
from pocl_learning.training import Training


class State(NamedTuple):
    values: list[Tensor]
    """Of the model's variables, then of its seeds."""
    moments: list[list[Tensor]]
    """The optimiser's, for each trained tensor."""
    steps: Tensor


class Constants(NamedTuple):
    anchors: list[Tensor]
    """The trained tensors at the start, for FedProx."""
    offset: Tensor
    """The site's, for each class."""


def first_state(
    model: Model,
    training: Training,
    values: list[Tensor],
    offset: Tensor,
    zeros: Callable[[Any], Tensor],
) -> tuple[State, Constants]:
    """The state of a fresh optimiser, and what else `take_step` needs."""
    trained = [values[at] for at in model.trained]
    count = OPTIMIZERS[training.optimizer].moments
    moments = [[zeros(value.shape)] * count for value in trained]
    constants = Constants(trained if training.proximal else [], offset)
    return State(values, moments, zeros(())), constants


def take_step(
    model: Model,
    training: Training,
    state: State,
    constants: Constants,
    batch: tuple[Tensor, Tensor, Tensor],
) -> State:
    """Descend on one batch."""
    ops = backend.keras().ops
    x, y, shares = batch

    def loss(trained: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        chosen = dict(zip(model.trained, trained, strict=True))
        values = [chosen.get(at, value) for at, value in enumerate(state.values)]
        outputs, values, penalties = model.call(values, x, training=True)
        total = ops.sum(model.losses(outputs, y, constants.offset) * shares)
        for penalty in penalties:
            total += ops.sum(ops.cast(penalty, "float32"))
        return total, values

    gradients, values = backends.compiler().gradient(
        loss, [state.values[at] for at in model.trained]
    )
    steps = state.steps + 1
    rule = OPTIMIZERS[training.optimizer].rule(ops, training.learning_rate, steps)
    variables = list(model.variables.values())
    moments = []
    for index, (at, gradient) in enumerate(zip(model.trained, gradients, strict=True)):
        value = state.values[at]
        if training.proximal:
            gradient = gradient + (value - constants.anchors[index]) * training.proximal
        change, *remembered = rule(gradient, *state.moments[index])
        constraint = variables[at].constraint
        values[at] = constraint(value - change) if constraint else value - change
        moments.append(remembered)
    return State(values, moments, steps)
