"""The contest and its baselines, on the same records, first weights and training."""

import csv
import io
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from trials import Trial

import pocl
from pocl.experiments.experiment import read_experiment
from pocl.experiments.participants import Participants
from pocl.tasks.preparing import prepare_task
from pocl_learning import scores
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.records import Records
from pocl_learning.data.sources import load_own
from pocl_learning.data.splits import hold_out
from pocl_learning.prior import adjust, site_offset
from pocl_learning.training import Training
from pocl_learning.weights import packing
from pocl_learning.weights.tensors import Weights, role_of
from pocl_miner.local_data import derive_seed


class Sites:
    """An experiment's miners and test set, outside any contest."""

    def __init__(self, values: Trial) -> None:
        experiment = read_experiment(values)
        shares = {miner.name: miner.share for miner in experiment.miners}
        prepared = prepare_task(experiment.file, experiment.document, "experiment", shares)
        self.task = prepared.task
        self.schema, _, self.test = prepared.dataset
        cache = ArtifactCache(lambda _: io.BytesIO(prepared.artifacts[0]))
        self.first = packing.load(prepared.artifacts[1])
        self.training = msgspec.convert(self.task.training, Training)
        self.trainer = cache.trainer(self.task.blueprint, self.training)
        setups = Participants(experiment, prepared).miners
        self.records = {name: setup.records for name, setup in setups.items()}

    def federate(self, names: Sequence[str], momentum: float = 0) -> Iterator[Weights]:
        """Each round's model under FedAvg over these sites, weighted by records, or FedAvgM."""
        model, velocity = dict(self.first), dict.fromkeys(self.first, 0.0)
        sizes, seed = [len(self.records[name]) for name in names], self.task.seed
        for step in range(1, self.task.rounds + 1):
            trained = []
            for name in names:
                parts = hold_out(
                    self.records[name], self.training.validation, derive_seed(seed, name)
                )
                (result,) = self.trainer.train([model], *parts, derive_seed(seed, name, step))
                trained.append(result.weights)
            for key, old in model.items():
                change = np.average([weights[key] for weights in trained], 0, sizes) - old
                velocity[key] = change + momentum * velocity[key] * (role_of(key) == "trained")
                model[key] = (old + velocity[key]).astype(old.dtype)
            yield dict(model)

    def measure(self, weights: Weights) -> float:
        """Accuracy, or R², on the task's test set."""
        found = scores.metrics(self.schema, self.trainer.predict(weights, self.test.x), self.test.y)
        return found["accuracy" if self.schema.classes else "r2"]

    def measure_own_mix(self, weights: Weights, *, prior: bool) -> float:
        """The sites' mean error on the test set, with its classes weighted as each site's are."""
        answers, y = self.trainer.predict(weights, self.test.x), self.test.y
        errors = []
        for own in self.records.values():
            wrong = (
                adjust(answers, site_offset(self.schema, own.y) if prior else None).argmax(1) != y
            )
            mix = np.bincount(own.y, minlength=len(self.schema.classes))[y] / np.bincount(y)[y]
            errors.append(np.average(wrong, weights=mix))
        return float(np.mean(errors))

    def measure_site(self, weights: Weights, name: str, test: Records, *, prior: bool) -> float:
        offset = site_offset(self.schema, self.records[name].y) if prior else None
        answers = adjust(self.trainer.predict(weights, test.x), offset)
        return float((answers.argmax(axis=1) == test.y).mean())


def play_contest(experiment: Trial) -> tuple[list[Weights], dict[str, Any]]:
    """Each round's model, and each miner's totals."""
    with tempfile.TemporaryDirectory() as folder:
        run = pocl.run(experiment, Path(folder, "run"))
        last = {round["round"]: round["tracks"][0]["model"] for round in run.summary["rounds"]}
        files = (run.folder / "artifacts" / digest for digest in last.values())
        return [packing.load(file.read_bytes()) for file in files], run.summary["miners"]


def play(trial: Trial) -> dict[str, Any]:
    """An experiment as a contest, or with `momentum` as FedAvg or FedAvgM.

    Answers with the scores after the rounds `at`, and for a contest with what the miners won.
    """
    sites, is_contest = Sites(trial["experiment"]), "momentum" not in trial
    if is_contest:
        steps, miners = play_contest(trial["experiment"])
    else:
        steps, miners = list(sites.federate(list(sites.records), trial["momentum"])), {}
    result = {
        "scores": [sites.measure(steps[round - 1]) for round in trial["at"]],
        "seats": [miner["wins"] for miner in miners.values()],
        "rewards": [miner["reward"] for miner in miners.values()],
    }
    if trial.get("own mix"):
        result["own mix"] = sites.measure_own_mix(steps[-1], prior=is_contest)
    return result


def play_tables(trial: Trial) -> list[float]:
    """Each site's accuracy on a third of its own table, which nobody trained on.

    With `alone`, each site trains by itself for as many epochs.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder, paths = Path(scratch), [Path(file) for file in trial["tables"]]
        _hold_thirds_out(paths, folder, trial["seed"])
        experiment = {
            "seed": trial["seed"],
            "task": trial["task"],
            "data": {"source": folder / "all.csv", "label": trial["label"], "evaluate": False},
            "miners": [
                {"name": path.stem, "data": folder / f"train-{path.name}"} for path in paths
            ],
            "transfers": 0,
        }
        sites = Sites(experiment)
        names, is_contest = list(sites.records), not trial.keys() & {"momentum", "alone"}
        if is_contest:
            final = dict.fromkeys(names, play_contest(experiment)[0][-1])
        elif "alone" in trial:
            final = {name: list(sites.federate([name]))[-1] for name in names}
        else:
            final = dict.fromkeys(names, list(sites.federate(names, trial["momentum"]))[-1])
        tests = (load_own(folder / f"test-{path.name}", sites.schema) for path in paths)
        return [
            sites.measure_site(final[name], name, test, prior=is_contest)
            for name, test in zip(names, tests, strict=True)
        ]


def _hold_thirds_out(paths: Sequence[Path], folder: Path, seed: int) -> None:
    """The schema comes from `all.csv`, which holds all sites' training rows."""
    random, files = np.random.default_rng(seed), {}
    for path in paths:
        header, *rows = csv.reader(path.read_text().splitlines())
        rows = [rows[at] for at in random.permutation(len(rows))]
        files[f"test-{path.name}"] = [header, *rows[: len(rows) // 3]]
        files[f"train-{path.name}"] = [header, *rows[len(rows) // 3 :]]
        files.setdefault("all.csv", [header]).extend(rows[len(rows) // 3 :])
    for name, rows in files.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
