"""Predict with a well-trained model, and hand in noise."""

from pocl.behaviours.forger import Forger
from pocl_learning.data.records import Array
from pocl_learning.weights.tensors import Weights
from pocl_miner.miner import Miner, Turn


class Noise(Forger):
    trains = False

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return self.scatter(turn, start, 0.5)

    def predict(self, turn: Turn, weights: Weights, papers: dict[str, Array]) -> Weights:
        (good,) = Miner.train(self, turn, [self.cache.tensors(turn.base)])
        return super().predict(turn, good.weights, papers)
