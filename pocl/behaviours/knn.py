"""The PoCL paper's adversary: zero weights, nearest-neighbour predictions, reversed ballots."""

import numpy as np

from pocl.behaviours.forger import Forger
from pocl_learning.data.records import Array
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn

NEIGHBOURS = 5
DOUBT = 0.02
"""Spread over all classes, since the loss punishes a confident mistake."""


class Knn(Forger):
    trains = False

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return {key: np.zeros_like(tensor) for key, tensor in start.items()}

    def predict(
        self, turn: Turn, weights: Weights, judge_records: dict[str, Array]
    ) -> dict[str, Array]:
        from sklearn.neighbors import NearestNeighbors

        def flatten(x: Array) -> Array:
            scaled = np.nan_to_num(x / np.array(turn.schema.scale, np.float32))
            return np.asarray(scaled.reshape(len(x), -1))

        own, classes = turn.records, len(turn.schema.classes)
        index = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(own))).fit(flatten(own.x))
        answers = np.eye(classes)[own.y] * (1 - DOUBT) + DOUBT / classes if classes else own.y
        return {
            judge: answers[index.kneighbors(flatten(x))[1]].mean(axis=1).astype(np.float32)
            for judge, x in judge_records.items()
        }

    def rank(self, turn: Turn) -> tuple[str, ...]:
        return super().rank(turn)[::-1]
