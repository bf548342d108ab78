"""Train honestly, and hand in the opposite of the update."""

from pocl.behaviours.forger import Forger
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn


class Reverse(Forger):
    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return {key: 2 * old - trained[key] for key, old in start.items()}
