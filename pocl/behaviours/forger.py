"""What the behaviours that hand in made-up weights share."""

from collections.abc import Sequence

import numpy as np

from pocl_learning.trainer import Trained
from pocl_learning.weights.tensors import Weights, role_of, rounded
from pocl_miner.local_data import derive_seed
from pocl_miner.miner import Miner
from pocl_miner.turn import Turn


class Forger(Miner):
    """A miner that alters its weights before it commits to them."""

    trains = True
    """If not, `forge` is given the start in place of trained weights."""

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        """New values for some tensors. Both arguments hold only those that gradients train."""
        raise NotImplementedError

    def train(self, turn: Turn, starts: Sequence[Weights]) -> list[Trained]:
        honest = super().train(turn, starts) if self.trains else [Trained(s, None) for s in starts]
        results = []
        for start, result in zip(starts, honest, strict=True):
            forged = self.forge(turn, _learnable(start), _learnable(result.weights))
            forged = {key: rounded(tensor, start[key]) for key, tensor in forged.items()}
            results.append(result._replace(weights={**result.weights, **forged}))
        return results

    def scatter(self, turn: Turn, weights: Weights, size: float) -> Weights:
        """Move each value up or down by `size`, the noise that Eq. 1 pays most for its norm."""
        random = np.random.default_rng(derive_seed(turn.task.seed, self.name, turn.contest.step))
        return {
            key: tensor + random.choice([-size, size], tensor.shape)
            for key, tensor in weights.items()
        }


def _learnable(weights: Weights) -> Weights:
    return {key: weights[key] for key in sorted(weights) if role_of(key) == "trained"}
