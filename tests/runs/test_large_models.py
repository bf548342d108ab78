"""Large models are streamed. With the bound lowered, small ones take the same way."""

import tracemalloc

import pytest

import pocl as api
from experiments import small, timeless
from pocl_aggregator.aggregator import Examination
from pocl_chaincode.tables import CONTEST, TASK
from pocl_learning import backend
from pocl_learning.cache import ArtifactCache
from pocl_learning.weights import tensors
from pocl_ledger.artifacts import ArtifactFolder
from pocl_ledger.embedded import EmbeddedLedger


@pytest.mark.parametrize(
    ("aggregation", "judging"),
    [("fedavg", "records"), ("median", "models"), ("multi-krum", "models"), ("fedadam", "records")],
)
def test_streaming_changes_no_bit(tmp_path, monkeypatch, aggregation, judging):
    experiment = small(tmp_path, 6, winners=5, aggregation=aggregation, judging=judging)
    whole = api.run(experiment, tmp_path / "whole")
    monkeypatch.setattr(tensors, "LARGE", 0)
    streamed = api.run(experiment, tmp_path / "streamed")
    assert timeless(streamed.summary) == timeless(whole.summary)
    assert api.audit(whole.folder).fault is None


def test_the_aggregator_holds_only_the_one_model_that_it_predicts_with(tmp_path, monkeypatch):
    keras = backend.keras()
    hidden = [keras.layers.Dense(512, activation="relu") for _ in range(21)]
    keras.Sequential([keras.Input((8,)), *hidden, keras.layers.Dense(3)]).save(tmp_path / "m.keras")
    options = {"model": str(tmp_path / "m.keras"), "learning_rate": 0.1, "judging": "records"}
    experiment = small(tmp_path, 5, rounds=1, winners=5, optimizer="sgd", **options)
    run = api.run(experiment, tmp_path / "run")
    with EmbeddedLedger(run.folder / "ledger.sqlite", read_only=True) as ledger:
        (task,), (contest,) = ledger.rows(TASK).values(), ledger.rows(CONTEST).values()
    artifacts = ArtifactFolder(run.folder / "artifacts")

    monkeypatch.setattr(tensors, "LARGE", 1 << 20)
    tracemalloc.start()
    verdict = Examination(task, contest, ArtifactCache(artifacts.open)).conclude(artifacts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (verdict, len(verdict.winners)) == (contest.verdict, 5)
    assert peak < 1.4 * artifacts.path(verdict.model).stat().st_size
