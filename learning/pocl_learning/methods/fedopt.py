"""FedOpt (Reddi et al., 2021): the winners' mean change drives an optimiser on the aggregator."""

from collections.abc import Callable, Iterable

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.methods.fedavg import Combined, assemble, exact_mean
from pocl_learning.weights.tensors import Weights, role_of


def optimise(
    before: Weights,
    state: Weights | None,
    winners: Iterable[Weights],
    moments: dict[str, float],
    rule: Callable[..., tuple[Array, ...]],
) -> Combined:
    """Move each trained tensor by `rule(change, *moments) -> (step, *moments)`.

    `moments` gives the names and first values of what the rule remembers. Statistics and integers
    take the plain mean, because an optimiser overshoots and could make a variance negative.
    """
    mean_of = exact_mean(before, winners)
    after: dict[str, Array] = {}

    def exact(key: str) -> Array:
        mean, old = mean_of(key), before[key]
        if role_of(key) != "trained" or old.dtype.kind != "f":
            return mean
        names = [f"{key}/{name}" for name in moments]
        known = moments.values() if state is None else [state[name] for name in names]
        step, *remembered = rule(mean - old, *known)
        after.update(zip(names, map(np.asarray, remembered), strict=True))
        return np.asarray(old + step)

    # Not streamed, since making the model is what fills in the state.
    model = dict(assemble(before, exact))
    return model, dict(sorted(after.items()))


def adapt(
    before: Weights,
    state: Weights | None,
    winners: Iterable[Weights],
    accumulate: Callable[[Array, Array], Array],
    learning_rate: float,
    momentum: float,
    tau: float,
) -> Combined:
    """The paper's Algorithm 2. Its methods differ only in how they accumulate squared changes."""

    def rule(change: Array, first: Array, second: Array) -> tuple[Array, ...]:
        first = momentum * first + (1 - momentum) * change
        second = accumulate(second, np.square(change))
        return learning_rate * first / (np.sqrt(second) + tau), first, second

    return optimise(before, state, winners, {"first": 0.0, "second": tau * tau}, rule)
