"""Predict with a well-trained model, and hand in noise."""

from pocl.behaviours.forger import Forger
from pocl_learning.data.records import Array
from pocl_learning.weights.tensors import Weights
from pocl_miner.miner import Miner
from pocl_miner.turn import Turn


class Noise(Forger):
    trains = False

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return self.scatter(turn, start, 0.5)

    def predict(self, turn: Turn, weights: Weights, judge_records: dict[str, Array]) -> Weights:
        (good,) = Miner.train(self, turn, [turn.start])
        return super().predict(turn, good.weights, judge_records)
