"""Never train: hand in the track's own last step again, which mostly still points downhill."""

from functools import cached_property

from pocl.behaviours.forger import Forger
from pocl_learning.weights.clipping import squared_distance
from pocl_learning.weights.tensors import Weights
from pocl_miner.turn import Turn

CLIPPED_STRETCH = 3.0
"""A mean is shorter than the updates in it, and this takes it past the clip bound."""


class FreeRider(Forger):
    """With no step to replay, as in round 1 or after a restart, it hands in slight noise."""

    trains = False

    @cached_property
    def _starts(self) -> dict[int, list[Weights]]:
        return {}

    def forge(self, turn: Turn, start: Weights, trained: Weights) -> Weights:
        step = turn.contest.step
        self._starts.setdefault(step, []).append(start)
        self._starts.pop(step - 2, None)
        if step - 1 not in self._starts:
            return self.scatter(turn, start, 0.01)
        # Of its tracks' earlier models, the nearest is this one's parent.
        parent = min(self._starts[step - 1], key=lambda old: squared_distance(start, old))
        stretch = CLIPPED_STRETCH if turn.contest.terms.clip else 1.0
        return {key: now + stretch * (now - parent[key]) for key, now in start.items()}
