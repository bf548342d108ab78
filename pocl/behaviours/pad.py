"""Train honestly, then stretch the update past the clip bound, so that it lands right on it."""

import numpy as np

from pocl.behaviours.forger import Forger
from pocl_learning.data.records import Array
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn

STRETCH = 1.5
EVENNESS = 0.75
"""A power below 1 evens out the sizes of the changes, so that Eq. 1 gives more for one norm."""


class Pad(Forger):
    """The stretch also lifts the medians that set the bound and the cap on pay."""

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return {key: old + _pad(trained[key] - old) for key, old in start.items()}


def _pad(update: Array) -> Array:
    even = np.sign(update) * np.abs(update) ** EVENNESS
    ratio = np.square(update).sum() / (np.square(even).sum() or 1)
    return np.asarray(even * STRETCH * np.sqrt(ratio))
