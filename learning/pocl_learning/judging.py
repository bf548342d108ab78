"""What a contest makes of a candidate's weights: the model that is averaged, and the one judged."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.trainer import Trainer
from pocl_learning.weights.clipping import clip, without_last_step
from pocl_learning.weights.tensors import Weights


class Candidate(Hashable, Protocol):
    """The hashes of its weights and of their start, and the contest's terms for them."""

    @property
    def weights(self) -> str: ...
    @property
    def start(self) -> str: ...
    @property
    def norms(self) -> Sequence[int]: ...
    @property
    def bounds(self) -> Sequence[int] | None: ...
    @property
    def dilution(self) -> int: ...
    @property
    def previous(self) -> str | None: ...


def as_averaged(weights: Weights, start: Weights, candidate: Candidate) -> Weights:
    """Each tensor's update, clipped to its bound if the contest has any."""
    if candidate.bounds is None:
        return weights
    return clip(weights, start, candidate.norms, candidate.bounds)


def as_judged(
    averaged: Weights, start: Weights, previous: Weights | None, candidate: Candidate
) -> Weights:
    """G + (W − G) / d: the start G, moved one part in d of the way to the clipped weights W.

    Given the model before the start, W first loses what anybody could have read off the last step.
    """
    if previous is not None:
        averaged = without_last_step(averaged, start, previous)
    # Clipping a norm of d to a bound of 1 keeps one part in d.
    parts, one = [candidate.dilution] * len(start), [1] * len(start)
    return clip(averaged, start, parts, one)


def predict_each(trainer: Trainer, weights: Weights, judge_records: dict[str, Array]) -> Weights:
    """A model's predictions on each judge's records, from one forward pass."""
    if not judge_records:
        return {}
    answers = trainer.predict(weights, np.concatenate(list(judge_records.values())))
    ends = np.cumsum([len(x) for x in judge_records.values()])
    return dict(zip(judge_records, np.split(answers, ends[:-1]), strict=True))
