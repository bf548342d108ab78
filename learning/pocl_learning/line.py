"""Where an honest judge draws the line on its ballot."""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np

from pocl_learning.data.records import Array

LEAST_EFFECT = 1 / 3
MOST_SHORTFALL = 3 / 4


class Mark(IntEnum):
    """From best to worst. All but the first belong below the line."""

    FAIR = 0
    HARMFUL = 1
    IDLE = 2
    INVALID = 3


def mark_candidates(gains: Mapping[str, Array], sizes: Mapping[str, float]) -> dict[str, Mark]:
    """From each candidate's fall in loss on each record, for the size of its update.

    While all gain, a harmful candidate is one that gains under a quarter of the median. Later,
    honest updates help and harm a judge about equally often, and a line at any gain would cut half
    of them. So that line follows the median down, and a second test finds the updates that move
    no record's loss either way, as noise and a replayed step do.
    """
    marks = {name: Mark.IDLE if np.isfinite(g).all() else Mark.INVALID for name, g in gains.items()}
    names = [name for name in gains if marks[name] != Mark.INVALID and sizes[name]]
    if names:
        scaled = np.array([gains[name] / sizes[name] for name in names])
        means, effects = scaled.mean(axis=1), np.abs(scaled).mean(axis=1)
        least_gain = np.median(means) - MOST_SHORTFALL * np.median(np.abs(means))
        least_effect = LEAST_EFFECT * np.median(effects)
        for name, mean, effect in zip(names, means, effects, strict=True):
            if effect >= least_effect:
                marks[name] = Mark.HARMFUL if mean < least_gain else Mark.FAIR
    return marks


def measure_size(norms: Sequence[int], bounds: Sequence[int]) -> float:
    """How much of its bounds an update uses, so that a small site is not taken for an idle one."""
    used = [min(1, norm / bound) for norm, bound in zip(norms, bounds, strict=True) if bound]
    return sum(used) / len(used) if used else 0
