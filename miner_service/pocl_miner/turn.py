"""One miner's part in one phase of a contest, with all that it needs for that at hand."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Contest, Task
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.line import Mark
from pocl_learning.prior import site_offset
from pocl_learning.trainer import Trainer
from pocl_learning.training import Training
from pocl_learning.weights.tensors import Weights
from pocl_ledger.identity import Identity
from pocl_miner.local_data import LocalData, derive_seed


@dataclass
class Turn:
    identity: Identity
    local_data: LocalData
    cache: ArtifactCache
    block: int
    task: Task
    contest: Contest
    assessed: dict[str, tuple[Mark, float]] | None = None
    """Each candidate's mark and loss, once the miner has judged them."""

    @property
    def base(self) -> str:
        """The hash of the model that the contest starts from."""
        assert self.contest.base is not None
        return self.contest.base.weights

    @property
    def start(self) -> Weights:
        return self.cache.tensors(self.base)

    @property
    def withheld(self) -> tuple[str, ...]:
        """The segments of its data that the miner keeps out of this contest."""
        return self.contest.roster[self.identity.name]

    @property
    def data_key(self) -> tuple[int, tuple[str, ...]]:
        """Equal for the contests in which the miner trains and judges on the same records."""
        return self.contest.step, self.withheld

    @cached_property
    def key(self) -> str:
        """Equal for the contests that one training serves."""
        return digest(self.base, *self.data_key)

    @cached_property
    def schema(self) -> Schema:
        return self.cache.blueprint(self.task.blueprint).schema

    @cached_property
    def training(self) -> Training:
        return msgspec.convert(self.task.training, Training)

    @cached_property
    def trainer(self) -> Trainer:
        return self.cache.trainer(self.task.blueprint, self.training)

    @cached_property
    def records(self) -> Records:
        return self.local_data.records(self.task, self.schema, self.withheld)

    @cached_property
    def offset(self) -> Array | None:
        """The site's prior, which it adds to the logits. It never leaves the miner."""
        return site_offset(self.schema, self.records.y) if self.contest.terms.local_prior else None

    def draw_test_records(self) -> Records:
        """The records that the miner judges on. Nobody else can tell which it will draw.

        Those that travel must lie in the task's range, or they would void its ballot.
        """
        secret = self.identity.secret("test records")
        random = np.random.default_rng(derive_seed(secret, self.task.name, self.contest.step))
        order, size = random.permutation(len(self.records)), self.task.test_records
        if not self.task.sends_records:
            return self.records.take(order[:size])
        drawn = self.records.take(order[: 4 * size])
        return drawn.take(np.flatnonzero(self.schema.admits(drawn.x))[:size])
