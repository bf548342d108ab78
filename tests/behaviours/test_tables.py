"""The scripts that print the docs' tables, on small data."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

from pocl_learning import backend

SCRIPTS = Path(__file__).parents[2] / "experiments"


def run(script, *arguments):
    command = [sys.executable, SCRIPTS / script, *arguments, "--seeds", "1", "--jobs", "1"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def digits(tmp_path):
    data, path = load_digits(), tmp_path / "digits.npz"
    np.savez(path, x=np.tile(data.data, (6, 1)).astype("u1"), y=np.tile(data.target, 6))
    return path


def test_the_table_of_behaviours_resumes_from_its_file(digits, tmp_path):
    options = ["--rounds", "2", "--alphas", "0", "--judgings", "models", "--behaviours", "silent"]
    table = run("behaviours.py", digits, *options, "--keep", tmp_path / "kept")
    assert "| 2 `silent` | 0.00× (" in table
    digits.unlink()
    assert run("behaviours.py", digits, *options, "--keep", tmp_path / "kept") == table


def test_the_table_of_hospitals_has_every_contender(tmp_path):
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "disease"})
    for number, name in enumerate("abc"):
        table[number::3].to_csv(tmp_path / f"{name}.csv", index=False)
    lines = run("accuracy.py", "hospitals", "--heart", tmp_path, "--rounds", "8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines[3:]]
    assert [row[0].split()[0] for row in rows] == ["pocl", "FedAvg", "FedAvgM", "each"]
    assert all(85 < float(cell) <= 100 for row in rows for cell in row[1:])


def test_the_baseline_is_fedavg_weighted_by_records_as_plain_keras_trains_it(digits, monkeypatch):
    """With one batch of plain descent, that is one step on all records together."""
    monkeypatch.syspath_prepend(SCRIPTS)
    from contenders import Sites

    task = {"rounds": 1, "optimizer": "sgd", "learning_rate": 0.5, "batch_size": 400}
    miners = [{"name": "a", "share": 4}, {"name": "b"}]
    data = {"source": digits, "samples": 100}
    sites = Sites({"task": task | {"validation": 0}, "data": data, "miners": miners})
    (found,) = sites.federate(["a", "b"])

    keras = backend.keras()
    layers = [
        keras.Input((64,)),
        keras.layers.Dense(128, "relu"),
        keras.layers.Dense(10, "softmax"),
    ]
    model = keras.Sequential(layers)
    model.set_weights(list(sites.first.values()))
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    x, y = (np.concatenate([getattr(r, key) for r in sites.records.values()]) for key in "xy")
    model.train_on_batch((x - np.array(sites.schema.offset)) / sites.schema.scale, y)
    for ours, theirs in zip(found.values(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
