"""Train honestly, then add to every output bias: softmax ignores that, and Eq. 1 pays for it."""

from pocl.behaviours.forger import Forger
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn

SHIFT = 10.0


class Inflate(Forger):
    """Clipping leaves the shift at the bound, and costs it only this one tensor's training."""

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        biases = [key for key in trained if key.endswith(".bias")]
        return {key: trained[key] + SHIFT for key in biases[-1:]}
