"""A site's prior: applied at home, and nowhere else."""

import csv
import io
import json
import shutil
import zipfile

import numpy as np
import pytest

import pocl as api
from experiments import blobs, models, pocl, small
from pocl_learning import backend

COUNTS = {"m1": (60, 6, 0), "m2": (6, 60, 6), "m3": (0, 6, 60), "m4": (20, 20, 20)}


def experiment(folder, rules=(), **task):
    miners = []
    for seed, (name, counts) in enumerate(COUNTS.items(), 1):
        data = np.load(blobs(folder / "all.npz", seed, 180))
        kept = np.concatenate([np.flatnonzero(data["y"] == y)[:n] for y, n in enumerate(counts)])
        np.savez(folder / f"{name}.npz", x=data["x"][kept], y=data["y"][kept])
        miners.append({"name": name, "data": folder / f"{name}.npz"})
    miners[0]["segments"] = {"ones": {"label": [1]}}
    return small(folder, miners, rules, **{"learning_rate": 0.001, **task})


def answers(run, tmp_path, *options):
    """What the export says, and its probabilities in plain Keras."""
    said = pocl("export", run, *options, "-o", tmp_path / "m.keras", "--force")
    x = np.load(blobs(tmp_path / "new.npz", 9))["x"]
    return said, np.asarray(backend.keras().saving.load_model(tmp_path / "m.keras")(x))


def by_bayes(shared, counts, folder):
    """The source has a third of each class, and its training part nearly so."""
    prior = json.loads(zipfile.ZipFile(folder / "m.keras").read("pocl.json"))["schema"]["prior"]
    assert prior == pytest.approx([1 / 3] * 3, abs=0.03)
    weighted = shared * (np.array(counts) + 1) / prior
    return weighted / weighted.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prior")
    return api.run(experiment(folder), folder / "run").folder


def test_a_miners_export_and_its_predictions_have_its_prior(run, tmp_path):
    said, shared = answers(run, tmp_path)
    assert "It is the shared model" in said
    said, own = answers(run, tmp_path, "--miner", "m1")
    assert "It has the prior of m1" in said
    np.testing.assert_allclose(own, by_bayes(shared, COUNTS["m1"], tmp_path), atol=1e-5)
    table = pocl("predict", tmp_path / "m.keras", tmp_path / "new.npz")
    predicted = [int(row["prediction"]) for row in csv.DictReader(io.StringIO(table))]
    assert predicted == own.argmax(axis=1).tolist() != shared.argmax(axis=1).tolist()


def test_away_from_the_site_an_export_is_the_shared_model_and_says_so(run, tmp_path):
    away = shutil.copytree(run, tmp_path / "away")
    shutil.move(away / "miners", tmp_path / "sites")
    said, found = answers(away, tmp_path, "--miner", "m1")
    assert "It is the shared model, since the prior of m1 is not here" in said
    np.testing.assert_array_equal(found, answers(run, tmp_path)[1])
    assert api.audit(away).fault is None
    said, _ = answers(away, tmp_path, "--miner", "m1", "--folder", tmp_path / "sites" / "m1")
    assert "It has the prior of m1" in said


def test_a_damaged_prior_is_named(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (path,) = (copy / "miners" / "m1" / "priors").iterdir()
    path.write_text("{")
    assert path.name in pocl("export", copy, "--miner", "m1", "-o", tmp_path / "m.keras", code=2)


def test_a_withheld_segment_is_not_in_the_prior(tmp_path):
    rule = {"miner": "m1", "type": "partial", "segment": "ones"}
    run = api.run(experiment(tmp_path, [rule]), tmp_path / "run").folder
    own, shared = (answers(run, tmp_path, *options)[1] for options in (["--miner", "m1"], []))
    np.testing.assert_allclose(own, by_bayes(shared, (60, 0, 0), tmp_path), atol=1e-5)


def test_the_papers_rules_have_no_prior_and_take_the_plain_mean(tmp_path):
    plain = experiment(tmp_path, protocol="paper", local_prior=False, aggregation="fedavg")
    run = api.run(experiment(tmp_path, protocol="paper"), tmp_path / "run")
    assert models(run) == models(api.run(plain, tmp_path / "plain"))
    assert "prior" not in answers(run.folder, tmp_path, "--miner", "m1")[0].partition("\n")[2]
    assert not (run.folder / "miners").exists()


def test_the_shared_model_does_not_learn_the_sites_frequencies(tmp_path):
    """Where inputs say nothing, a model can only learn frequencies: the task's, or its sites'."""
    random = np.random.default_rng(0)

    def table(name, counts):
        y = np.repeat([0, 1], counts)
        np.savez(tmp_path / name, x=random.normal(size=(len(y), 2)).astype("float32"), y=y)
        return tmp_path / name

    miners = [{"name": f"m{n}", "data": table(f"{n}.npz", (270, 30))} for n in range(3)]
    data = {"source": table("source.npz", (500, 500))}

    def share_of_zeros(name, *options, **task):
        task |= {"rounds": 6, "learning_rate": 0.003}
        api.run({"task": task, "data": data, "miners": miners}, tmp_path / name)
        pocl("export", tmp_path / name, *options, "-o", tmp_path / f"{name}.keras")
        model = backend.keras().saving.load_model(tmp_path / f"{name}.keras")
        return float(np.asarray(model(np.load(data["source"])["x"]))[:, 0].mean())

    assert share_of_zeros("shared") == pytest.approx(0.5, abs=0.06)
    assert share_of_zeros("own", "--miner", "m1") == pytest.approx(0.9, abs=0.04)
    assert share_of_zeros("off", local_prior=False) == pytest.approx(0.9, abs=0.06)
