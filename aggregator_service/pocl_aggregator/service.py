"""An aggregator as a process of its own, put together from its config."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec
import numpy as np

from pocl_aggregator.aggregator import Aggregator
from pocl_chaincode.records import Role, Task
from pocl_learning.cache import ArtifactCache
from pocl_learning.training import Training
from pocl_service.configs import AggregatorConfig
from pocl_service.server import Listener
from pocl_service.worker import Worker, connect


@contextmanager
def serving(config: AggregatorConfig) -> Iterator[str]:
    """Serve in the background, and yield the URL."""
    listener = Listener(config.listen, config.tls)
    identity, ledger = connect(config)
    cache = ArtifactCache(ledger.artifacts.open)
    aggregator = Aggregator(identity, ledger.artifacts, cache)
    worker = Worker(aggregator, Role.AGGREGATOR, ledger, partial(_warm, cache))
    with ledger, listener.serving(worker.create_app(listener)) as url, worker.running():
        yield url


def _warm(cache: ArtifactCache, task: Task | None) -> None:
    """Trace the model before a deadline runs, if the task will have it predict."""
    if task and (task.test_set or task.sends_records):
        schema = cache.blueprint(task.blueprint).schema
        trainer = cache.trainer(task.blueprint, msgspec.convert(task.training, Training))
        trainer.predict(cache.tensors(task.weights), np.zeros((1, *schema.shape), schema.dtype))
