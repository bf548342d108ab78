"""A miner as a process of its own, put together from its config."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec
import numpy as np

from pocl_chaincode.records import Role, Task
from pocl_learning import backend
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.reading import Reading
from pocl_learning.data.segments import Segment
from pocl_learning.training import Training
from pocl_miner.drafts import Drafts
from pocl_miner.local_data import dealt_share, own_files
from pocl_miner.miner import Miner
from pocl_miner.predicting import Predictor
from pocl_miner.priors import Priors
from pocl_service.app import read_password
from pocl_service.configs import MinerConfig
from pocl_service.server import Listener
from pocl_service.worker import Worker, connect


@contextmanager
def serving(config: MinerConfig[Segment]) -> Iterator[str]:
    """Serve in the background, and yield the URL."""
    listener = Listener(config.listen, config.tls)
    password = read_password(config.password) if config.password else None
    config.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    identity, ledger = connect(config)
    if data := config.data:
        reading = Reading(**config.reading_options)
        local_data = own_files(data, reading, config.segments, share_records=config.share_records)
    else:
        local_data = dealt_share(identity.name, ledger.artifacts, config.segments)
    cache = ArtifactCache(ledger.artifacts.open)
    drafts, priors = Drafts(config.folder / "drafts"), Priors(config.folder)
    miner = Miner(identity, local_data, ledger.artifacts, cache, drafts, priors)
    worker = Worker(miner, Role.MINER, ledger, partial(_warm, miner))
    app = worker.create_app(listener)
    predictor = Predictor(identity.name, ledger, cache, priors, password, local=listener.local)
    app.post("/predict")(predictor.predict)
    with ledger, listener.serving(app) as url, worker.running():
        yield url


def _warm(miner: Miner, task: Task | None) -> None:
    """Load the data and trace the model before a deadline runs. No training remembers this one."""
    backend.load()
    if task:
        schema = miner.cache.blueprint(task.blueprint).schema
        trainer = miner.cache.trainer(task.blueprint, msgspec.convert(task.training, Training))
        record = miner.local_data.records(task, schema, ()).take(np.arange(1))
        trainer.train([miner.cache.tensors(task.weights)], record, record, 0)
