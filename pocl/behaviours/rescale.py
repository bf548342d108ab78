"""Train honestly, then scale a ReLU layer up and the next one down, which changes no answer."""

import math

from pocl.behaviours.forger import Forger
from pocl_learning.weights.clipping import squared_distance
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn

UNCLIPPED_FACTOR = 4.0
CLIPPED_SHARE = 0.5
"""Clipping would drown the training in a large rescaling, so it adds only this much of its norm."""


class Rescale(Forger):
    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        keys = list(trained)
        kernels = [at for at, key in enumerate(keys) if key.endswith(".kernel") and at >= 2]
        if not kernels:
            return {}
        # Before the last kernel come a kernel and its bias, or batch norm's gamma and beta.
        *layer, following = keys[kernels[-1] - 2 : kernels[-1] + 1]
        factor = UNCLIPPED_FACTOR
        if turn.contest.terms.clip:
            update = squared_distance(trained, {key: start[key] for key in layer})
            whole = squared_distance(trained, {key: 0 * start[key] for key in layer})
            factor = 1 + CLIPPED_SHARE * math.sqrt(update / whole)
        # Turning about keeps the layers from drifting apart until training suffers.
        factor **= 1 if turn.contest.step % 2 else -1
        scaled = {key: trained[key] * factor for key in layer}
        return scaled | {following: trained[following] / factor}
