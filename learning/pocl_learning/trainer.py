"""The seam between pocl and a framework: a model is named arrays, and a trainer that uses them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.weights.tensors import Weights


class Trained(NamedTuple):
    """The result of training from one start."""

    weights: Weights
    validation_loss: float | None
    """None without validation records."""
    diverged: bool = False
    """Training blew up and left no usable epoch, so `weights` is the start."""


class Trainer(ABC):
    """Trains and runs one task's model. It keeps no weights, so threads may share it.

    `models.make_trainer` makes one, and `models.draft` gives the first weights. The same arguments
    must give the same bits, because an exclusion is checked by comparing hashes.
    """

    schema: Schema

    @abstractmethod
    def train(
        self,
        starts: Sequence[Weights],
        train: Records,
        validation: Records,
        seed: int,
        offset: Array | None = None,
    ) -> list[Trained]:
        """Train from each start with a fresh optimiser. No result depends on another start.

        `offset` is the site's prior. It is added to the logits in every loss, and is no weight.
        """

    @abstractmethod
    def predict(self, weights: Weights, x: Array) -> Array:
        """Probabilities (records, classes), or targets (records,) in their own units."""
