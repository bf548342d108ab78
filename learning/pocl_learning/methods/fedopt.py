"""FedOpt (Reddi et al., 2021): the winners' mean change drives an optimiser on the aggregator."""

from collections.abc import Callable, Iterable

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.methods.fedavg import Combined, assemble, exact_mean
from pocl_learning.weights.tensors import Weights, blank, derive, forms_of, role_of


def optimise(
    before: Weights,
    state: Weights | None,
    winners: Iterable[Weights],
    moments: dict[str, float],
    rule: Callable[..., tuple[Array, ...]],
    dtype: str = "float64",
) -> Combined:
    """Move each trained tensor by `rule(change, *moments) -> (step, *moments)`.

    `moments` gives the names and first values of what the rule remembers, as `dtype`. Statistics
    and integers take the plain mean: an optimiser overshoots, and could make a variance negative.
    """
    mean_of, forms = exact_mean(before, winners), forms_of(before)
    moved = {key for key in forms if role_of(key) == "trained" and forms[key].dtype.kind == "f"}

    # Large weights are streamed, so the model and each moment work a tensor's step out anew.
    def advance(key: str) -> tuple[Array, ...]:
        known = moments.values() if state is None else [state[f"{key}/{n}"] for n in moments]
        return rule(mean_of(key) - before[key], *known)

    def exact(key: str) -> Array:
        return np.asarray(advance(key)[0] + before[key]) if key in moved else mean_of(key)

    def remember(name: str) -> Array:
        key, _, moment = name.rpartition("/")
        return np.asarray(advance(key)[1 + list(moments).index(moment)], dtype)

    kept = {f"{key}/{name}": blank(forms[key].shape, dtype) for key in moved for name in moments}
    return assemble(before, exact), derive(dict(sorted(kept.items())), remember)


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
