"""Dealing a data set to miners, and holding records out for validation."""

import bisect
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from pocl_learning.data.records import Array, Records
from pocl_learning.data.turbofan_windows import group_by_engine, windows_of
from pocl_learning.errors import BadInput

TARGET_BANDS = 10
"""A Dirichlet split of a regression treats each tenth of the targets as a class."""


def hold_out(records: Records, validation: float, seed: int) -> tuple[Records, Records]:
    """Split records into a training and a validation part, whatever their contents."""
    rng = np.random.default_rng([1, seed])
    order = rng.permutation(len(records))
    if records.engines is not None:
        order = group_by_engine(order, records.engines, rng)
    count = _validation_count(len(records), validation)
    return records.take(np.sort(order[count:])), records.take(np.sort(order[:count]))


def deal(
    train: Records,
    shares: Sequence[tuple[str, float]],
    *,
    split: Literal["iid", "dirichlet"],
    alpha: float,
    samples: int | None,
    validation: float,
    seed: int,
) -> dict[str, Records]:
    """Give every listed miner records of its own, in proportion to its share.

    With `samples`, a miner gets so many that `hold_out` leaves share × samples to train on.
    """
    if not shares:
        return {}
    if not all(0 < share < math.inf for _, share in shares):
        raise BadInput("every miner's `share` must be a number above 0")
    if split == "dirichlet" and not 0 < alpha < math.inf:
        raise BadInput(f"`alpha` is {alpha}; it must be a number above 0")
    rng = np.random.default_rng([2, seed])
    weights = dict(shares)
    wanted = None
    if samples is not None:
        wanted = _records_needed(weights, samples, validation, len(train))
    if train.engines is not None:
        if split != "iid":
            raise BadInput("turbofan data is dealt by whole engines; set `split: iid`")
        fleet = rng.permutation(np.unique(train.engines))
        fleets = _cut(fleet, _apportion(len(fleet), weights, "engines"))
        hands = windows_of(train.engines, dict(zip(weights, fleets, strict=True)), wanted, rng)
    else:
        counts = wanted or _apportion(len(train), weights, "records")
        if split == "iid":
            hands = _cut(rng.permutation(len(train)), counts)
        else:
            hands = _deal_skewed(train.y, counts, alpha, rng)
    return {name: train.take(np.sort(hand)) for name, hand in zip(weights, hands, strict=True)}


def _validation_count(count: int, validation: float) -> int:
    if not 0 <= validation < 1:
        raise BadInput(f"`validation` is {validation}; it must be at least 0 and below 1")
    if count < 2 or validation == 0:
        return 0
    return min(count - 1, max(1, round(count * validation)))


def _records_needed(
    weights: dict[str, float], samples: int, validation: float, available: int
) -> list[int]:
    """For each miner, the fewest records that leave share × samples after validation."""

    def trained_on(count: int) -> int:
        return count - _validation_count(count, validation)

    counts = range(2 if validation else 1, 2**62)
    needed = [
        counts.start + bisect.bisect_left(counts, round(share * samples), key=trained_on)
        for share in weights.values()
    ]
    if sum(needed) > available:
        raise BadInput(
            f"`samples: {samples}` takes {sum(needed):,} records with those for validation, but"
            f" the source has {available:,} to deal; lower `samples`, or leave it out to deal all"
        )
    return needed


def _apportion(total: int, weights: dict[str, float], unit: str) -> list[int]:
    """Whole counts that sum to `total`, by largest remainder, and at least 1 each."""
    if total < len(weights):
        raise BadInput(
            f"the source has {total} {unit} to deal to {len(weights)} miners;"
            " list fewer miners, or give them data of their own"
        )
    shares = np.array(list(weights.values()), dtype=np.float64)
    exact = total * shares / shares.sum()
    counts = np.maximum(1, np.floor(exact)).astype(int)
    while counts.sum() < total:
        counts[np.argmax(exact - counts)] += 1
    while counts.sum() > total:
        counts[np.argmax(np.where(counts > 1, counts - exact, -np.inf))] -= 1
    return [int(count) for count in counts]


def _cut(order: Array, counts: list[int]) -> list[Array]:
    return np.split(order, np.cumsum(counts))[:-1]


def _deal_skewed(
    y: Array, counts: list[int], alpha: float, rng: np.random.Generator
) -> list[Array]:
    """Each miner draws a taste for each class from Dirichlet(alpha), and picks records by it."""
    if y.dtype.kind == "f":
        y = np.argsort(np.argsort(y, kind="stable")) * TARGET_BANDS // len(y)
    left = np.arange(len(y))
    hands = []
    for count in counts:
        taste = np.maximum(rng.dirichlet(np.full(y.max() + 1, alpha)), 1e-300)
        # The largest of log weight + Gumbel noise are a weighted sample without replacement.
        order = np.argsort(-np.log(taste)[y[left]] - rng.gumbel(size=len(left)))
        hands.append(left[order[:count]])
        left = left[order[count:]]
    return hands
