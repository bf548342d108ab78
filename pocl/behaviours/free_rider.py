"""Never train: hand in one of the track's own steps again, which mostly still points downhill."""

from functools import cached_property

from pocl.behaviours.forger import Forger
from pocl_learning.weights.tensors import Weights
from pocl_miner.local_data import derive_seed
from pocl_miner.turn import Turn

CLIPPED_STRETCH = 3.0
"""A mean is shorter than the updates in it, and this takes it past the clip bound."""


class FreeRider(Forger):
    """It replays the last step. With none to replay, as in round 1, it hands in slight noise."""

    trains = False

    @cached_property
    def _parents(self) -> dict[str, str]:
        """For each model that it has started from, the one before."""
        return {}

    def choose_age(self, turn: Turn) -> int:
        """How many steps before the last it goes back."""
        return 0

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        base = turn.contest.base
        if not (base and base.previous):
            return self.scatter(turn, start, 0.01)
        self._parents[base.weights] = base.previous
        end = base.weights
        for _ in range(self.choose_age(turn)):
            end = self._parents[end] if self._parents[end] in self._parents else end
        after, before = self.cache.tensors(end), self.cache.tensors(self._parents[end])
        stretch = CLIPPED_STRETCH if turn.contest.terms.clip else 1.0
        return {key: now + stretch * (after[key] - before[key]) for key, now in start.items()}


class OldSteps(FreeRider):
    """It replays one of the four steps before the last, which judging does not take out."""

    def choose_age(self, turn: Turn) -> int:
        return 1 + derive_seed(turn.task.seed, self.name, turn.contest.step) % 4
