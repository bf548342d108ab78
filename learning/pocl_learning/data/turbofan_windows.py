"""A turbofan record is a window of one engine's run.

One engine's windows overlap, so they stay together when records are dealt, held out or withheld.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

ENGINE_COLUMN = "unit"
"""What segments and predictions call an engine's number."""
LIFE_CAP = 125.0
"""Wear does not show in a young engine, so the field counts any longer life as this many cycles."""


class Windows(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How an engine's run is cut into records. The schema's shape is (rows, sensors)."""

    sensors: tuple[str, ...]
    every: int
    """One row in this many is kept."""
    stride: int = 1
    """A window starts at one kept row in this many."""
    life_cap: float = LIFE_CAP

    def check(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (len(self.sensors),) or min(self.every, self.stride) < 1:
            raise BadInput("a window's shape is (rows, sensors), and its steps are at least 1")


def group_by_engine(order: Array, engines: Array, rng: np.random.Generator) -> Array:
    """Shuffled positions, reordered so that one cut through them divides at most one engine."""
    fleet, engine_of = np.unique(engines, return_inverse=True)
    return order[np.argsort(rng.permutation(len(fleet))[engine_of[order]], kind="stable")]


def windows_of(
    engines: Array,
    fleets: Mapping[str, Array],
    wanted: Sequence[int] | None,
    rng: np.random.Generator,
) -> list[Array]:
    """The positions of the windows of each miner's engines: all, or as many as are `wanted`."""
    hands = [np.flatnonzero(np.isin(engines, own)) for own in fleets.values()]
    if wanted is None:
        return hands
    for name, hand, count in zip(fleets, hands, wanted, strict=True):
        if len(hand) < count:
            raise BadInput(
                f"{name} needs {count:,} windows with those for validation, but its engines give"
                f" {len(hand):,}; lower `samples` or `stride`"
            )
    return [rng.permutation(hand)[:count] for hand, count in zip(hands, wanted, strict=True)]
