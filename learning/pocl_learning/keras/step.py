"""One step of training, written once for both back ends."""

from typing import NamedTuple

from pocl_learning import backend
from pocl_learning.backend import Tensor
from pocl_learning.keras.model import Model
from pocl_learning.keras.optimizers import OPTIMIZERS
from pocl_learning.training import Training
from pocl_learning.weights.tensors import role_of


class State(NamedTuple):
    values: list[Tensor]
    """Of the model's variables, then of its seeds."""
    moments: list[list[Tensor]]
    """The optimiser's, for each trained tensor."""
    steps: Tensor


def trained_positions(model: Model) -> list[int]:
    return [at for at, key in enumerate(model.variables) if role_of(key) == "trained"]


def take_step(
    model: Model,
    training: Training,
    state: State,
    anchors: list[Tensor],
    batch: tuple[Tensor, Tensor, Tensor],
) -> State:
    """Descend on one batch. `anchors` are the trained tensors at the start, for FedProx."""
    ops = backend.keras().ops
    x, y, shares = batch
    positions = trained_positions(model)

    def loss(trained: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        chosen = dict(zip(positions, trained, strict=True))
        values = [chosen.get(at, value) for at, value in enumerate(state.values)]
        outputs, values, penalties = model.call(values, x, training=True)
        total = ops.sum(model.losses(outputs, y) * shares)
        for penalty in penalties:
            total += ops.sum(ops.cast(penalty, "float32"))
        return total, values

    slopes, values = backend.load().gradient(loss, [state.values[at] for at in positions])
    steps = state.steps + 1
    rule = OPTIMIZERS[training.optimizer].rule(ops, training.learning_rate, steps)
    variables = list(model.variables.values())
    moments = []
    for index, (at, slope) in enumerate(zip(positions, slopes, strict=True)):
        value = state.values[at]
        if training.proximal:
            slope = slope + (value - anchors[index]) * training.proximal
        change, *remembered = rule(slope, *state.moments[index])
        constraint = variables[at].constraint
        values[at] = constraint(value - change) if constraint else value - change
        moments.append(remembered)
    return State(values, moments, steps)
