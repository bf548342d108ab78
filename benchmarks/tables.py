"""Three real tables from `pocl init` to `pocl predict`, against central training with plain Keras.

    python benchmarks/tables.py [--draws 5] [TABLE ...]

Each draw shuffles a table and keeps a quarter of it from pocl altogether. The rest is saved as CSV
and goes through init, run, export and predict, with no file edited. The same network (dense 128,
dropout 0.5, Adam at 0.003, batch 32) is then trained on the records that pocl dealt to its miners,
all in one place, for as many epochs as a validation tenth shows to be best. Both are scored on the
kept quarter. The exit code is 1 if pocl's mean falls more than 3 points, or 0.05 of R², behind.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from sklearn import datasets, metrics

from pocl_learning.data.records import Array, Records
from pocl_learning.data.sources import Reading, load_inputs, load_source

TABLES = ("wine", "breast_cancer", "diabetes")


def pocl(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "pocl", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pocl {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def federated(folder: Path) -> Array:
    pocl(folder, "init", "known.csv")
    pocl(folder, "run", "experiment.yaml", "--out", "run")
    pocl(folder, "export", "run", "-o", "model.keras")
    answers = pd.read_csv(io.StringIO(pocl(folder, "predict", "model.keras", "new.csv")))
    return np.asarray(answers["prediction"])


def central(train: Records, classes: int, new: Array, seed: int) -> Array:
    keras.utils.set_random_seed(seed)
    scaling = keras.layers.Normalization()
    scaling.adapt(train.x)
    hidden = keras.layers.Dense(128, activation="relu"), keras.layers.Dropout(0.5)
    model = keras.Sequential([scaling, *hidden, keras.layers.Dense(classes or 1)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if classes else "mse"
    model.compile(keras.optimizers.Adam(0.003), loss, steps_per_execution=16)
    mean, deviation = (0, 1) if classes else (train.y.mean(), train.y.std())
    model.fit(
        train.x,
        (train.y - mean) / deviation,
        batch_size=32,
        epochs=100,
        validation_split=0.1,
        callbacks=[keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)],
        verbose=0,
    )
    outputs = np.asarray(model(new))
    return np.asarray(outputs.argmax(axis=1) if classes else outputs[:, 0] * deviation + mean)


def compare(name: str, draw: int) -> tuple[float, float]:
    options = {"scaled": False} if name == "diabetes" else {}
    frame = getattr(datasets, f"load_{name}")(as_frame=True, **options).frame
    frame = frame.sample(frac=1, random_state=draw)
    new, known = frame[: len(frame) // 4], frame[len(frame) // 4 :]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        known.to_csv(folder / "known.csv", index=False)
        new.drop(columns="target").to_csv(folder / "new.csv", index=False)
        ours = federated(folder)
        schema, train, _ = load_source(folder / "known.csv", Reading(label="target"), 0)
        theirs = central(train, len(schema.classes), load_inputs(folder / "new.csv", schema), draw)
    score = metrics.accuracy_score if schema.classes else metrics.r2_score
    return score(new["target"], ours), score(new["target"], theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    behind = []
    for name in arguments.tables:
        measure, margin = ("R²", 0.05) if name == "diabetes" else ("accuracy", 0.03)
        scores = np.array([compare(name, draw) for draw in range(arguments.draws)])
        ours, theirs = scores.mean(axis=0)
        gaps = " ".join(f"{gap:+.3f}" for gap in scores[:, 0] - scores[:, 1])
        print(f"{name}: {measure} {ours:.3f}, central {theirs:.3f}; by draw {gaps}", flush=True)
        if ours < theirs - margin:
            behind.append(name)
    if behind:
        sys.exit(f"too far behind on {', '.join(behind)}")


if __name__ == "__main__":
    main()
