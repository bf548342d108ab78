"""An aggregator as a process of its own, put together from its config."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec
import numpy as np

from pocl_aggregator.aggregator import Aggregator
from pocl_chaincode.records import Role, Task
from pocl_learning.shelf import Shelf
from pocl_learning.training import Training
from pocl_ledger.configs import AggregatorConfig
from pocl_ledger.http.server import Listener
from pocl_ledger.http.worker import Worker, connect


@contextmanager
def serving(config: AggregatorConfig) -> Iterator[str]:
    """Serve in the background, and yield the URL."""
    listener = Listener(config.listen, config.tls)
    identity, ledger = connect(config)
    shelf = Shelf(ledger.artifacts.open)
    aggregator = Aggregator(identity, ledger.artifacts, shelf)
    worker = Worker(aggregator, Role.AGGREGATOR, ledger, partial(_warm, shelf))
    with ledger, listener.serving(worker.create_app(listener)) as url, worker.running():
        yield url


def _warm(shelf: Shelf, task: Task | None) -> None:
    """Trace the model before a deadline runs, if the task will have it predict."""
    if task and (task.test_set or task.judging == "records"):
        schema = shelf.blueprint(task.blueprint).schema
        learner = shelf.learner(task.blueprint, msgspec.convert(task.training, Training))
        learner.predict(shelf.tensors(task.weights), np.zeros((1, *schema.shape), schema.dtype))
