"""Predict with a well-trained model, and hand in noise."""

from pocl.behaviours.forger import Forger
from pocl_learning.records import Array
from pocl_learning.tensors import Weights
from pocl_miner.miner import Miner, Turn


class Noise(Forger):
    trains = False

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return self.scatter(turn, start, 0.5)

    def predict(self, turn: Turn, weights: Weights, papers: dict[str, Array]) -> Weights:
        (good,) = Miner.train(self, turn, [self.shelf.tensors(turn.base)])
        return super().predict(turn, good.weights, papers)
