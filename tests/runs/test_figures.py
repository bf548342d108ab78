"""Figures of any size reach the ledger as they were measured."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_squared_error

import pocl as api
from experiments import pocl
from pocl.experiments.summary import show_metrics
from pocl_chaincode.encoding import billionths, encode
from pocl_chaincode.records import Model
from pocl_chaincode.tables import TASK, Table
from pocl_learning import backend
from pocl_learning.weights import packing
from pocl_ledger.embedded import EmbeddedLedger


@given(st.floats(-1e299, 1e299, allow_subnormal=False))
def test_a_figure_comes_back_from_the_ledger(value):
    stored = encode(Model("0" * 64, metrics={"loss": billionths(value)}))
    (found,) = show_metrics(Table("model", Model).decode(stored).metrics).values()
    assert found == pytest.approx(value, rel=1e-15, abs=0)


@pytest.mark.parametrize("unit", [1e6, 1e-7])
def test_a_run_that_still_improves_is_not_stopped_whatever_its_targets_unit(tmp_path, unit):
    x = np.random.default_rng(0).normal(size=(600, 3)).astype("float32")
    np.savez(tmp_path / "prices.npz", x=x, y=(x @ [3.0, 2.0, 1.0] * unit).astype("float32"))
    experiment = {
        "task": {"rounds": 6, "stopping": {"patience": 2}},
        "data": {"source": str(tmp_path / "prices.npz")},
        "miners": 3,
    }
    run = api.run(experiment, tmp_path / "run")
    losses = [each["tracks"][0]["metrics"]["loss"] for each in run.summary["rounds"]]
    assert losses == sorted(set(losses), reverse=True) and len(losses) == 6

    pocl("export", run.folder, "-o", tmp_path / "m.keras")
    with EmbeddedLedger(run.folder / "ledger.sqlite", read_only=True) as ledger:
        test_set = ledger.need(TASK, "experiment").test_set
    test = packing.load((run.folder / "artifacts" / test_set).read_bytes())
    answers = backend.keras().saving.load_model(tmp_path / "m.keras").predict(test["x"], verbose=0)
    assert losses[-1] == pytest.approx(mean_squared_error(test["y"], answers), rel=1e-3, abs=0)
    assert f"{losses[-1]:.3e}" in pocl("ledger", "round", "--from", run.folder)
    assert api.audit(run.folder).passed
