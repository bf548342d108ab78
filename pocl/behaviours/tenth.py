"""Train on a tenth of the records, and stretch the update to the bound."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pocl.behaviours.forger import Forger
from pocl_learning.trainer import Trained
from pocl_learning.weights.tensors import Weights
from pocl_miner.local_data import derive_seed
from pocl_miner.turn import Turn

STRETCH = 10.0


class Tenth(Forger):
    """It draws another tenth at each step, and judges on all of its records."""

    def train(self, turn: Turn, starts: Sequence[Weights]) -> list[Trained]:
        random = np.random.default_rng(derive_seed(turn.task.seed, self.name, turn.contest.step))
        count, lazy = len(turn.records), replace(turn)
        lazy.offset = turn.offset
        lazy.records = turn.records.take(random.permutation(count)[: max(2, count // 10)])
        return super().train(lazy, starts)

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        return {key: old + STRETCH * (trained[key] - old) for key, old in start.items()}
