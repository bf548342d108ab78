"""Any tables from `pocl init --label` to `pocl predict`, unedited, beside scikit-learn.

    python experiments/public_tables.py FOLDER [--draws 3] [TABLE ...]

FOLDER holds text tables as they were published, and `labels.csv` with a line `FILE,LABEL` for each.
In a file without a header the label is `columnN`. Each draw keeps a quarter of a table's lines from
all three learners, and scores them there. scikit-learn gets the file through pandas, without the
columns of free text, and trains on all the other lines. pocl passes if its mean is within 1 point
of accuracy, or 0.02 of R², of the linear model's, or better.
"""

import argparse
import csv
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn import compose, ensemble, impute, linear_model, metrics, pipeline, preprocessing
from threadpoolctl import threadpool_limits


def pocl(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "pocl", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def read(lines: list[str], has_header: bool) -> pd.DataFrame:
    separator = next((re.escape(mark) for mark in "\t;," if mark in lines[0]), r"\s+")
    options = {"header": 0 if has_header else None, "na_values": "?", "skipinitialspace": True}
    frame = pd.read_csv(io.StringIO("\n".join(lines)), sep=separator, engine="python", **options)
    return frame if has_header else frame.rename(columns=lambda at: f"column{at + 1}")


def baselines(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, classes: bool) -> list[np.ndarray]:
    numbers = [name for name in x.select_dtypes("number") if not name.startswith("Unnamed")]
    texts = [name for name in x.select_dtypes(exclude="number") if x[name].nunique() < len(x) / 2]
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scaled = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encoder = compose.make_column_transformer((scaled, numbers), (one_hot, texts))
    models = (
        (linear_model.LogisticRegression(max_iter=2000), ensemble.HistGradientBoostingClassifier)
        if classes
        else (linear_model.Ridge(), ensemble.HistGradientBoostingRegressor)
    )
    return [
        pipeline.make_pipeline(encoder, model).fit(x, y).predict(new)
        for model in (models[0], models[1](random_state=0))
    ]


def compare(path: Path, label: str, draw: int) -> tuple[bool, list[float]]:
    """Whether the label is a class, and the scores of pocl, the linear model and boosting."""
    lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    has_header = not re.fullmatch(r"column\d+", label)
    frame, header, rows = read(lines, has_header), lines[:has_header], np.array(lines[has_header:])
    kept = np.random.default_rng(draw).permutation(len(rows)) < len(rows) // 4
    labelled = frame[label].notna().to_numpy()
    with tempfile.TemporaryDirectory() as scratch:
        folder, known, new = Path(scratch), f"known{path.suffix}", f"new{path.suffix}"
        for name, mask in (known, ~kept), (new, kept & labelled):
            (folder / name).write_text("\n".join([*header, *rows[mask]]) + "\n", "utf-8")
        pocl(folder, "init", known, "--label", label)
        pocl(folder, "run", "experiment.yaml", "--out", "run")
        pocl(folder, "export", "run", "-o", "model.keras")
        ours = pd.read_csv(io.StringIO(pocl(folder, "predict", "model.keras", new)))["prediction"]
        kind = yaml.safe_load((folder / "experiment.yaml").read_text("utf-8"))["data"]["kind"]
    classes = kind == "classification"
    x, y = frame.drop(columns=label), frame[label]
    train, test = ~kept & labelled, kept & labelled
    score = metrics.accuracy_score if classes else metrics.r2_score
    with threadpool_limits(1):  # Boosting's threads crawl on a busy machine.
        answers = [ours, *baselines(x[train], y[train], x[test], classes)]
    return classes, [score(y[test], answer) for answer in answers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    labels = dict(csv.reader((arguments.folder / "labels.csv").read_text("utf-8").splitlines()))
    names, passed = arguments.tables or list(labels), 0
    print("| table | measure | pocl | linear | boosting | passes |\n|---|---|---|---|---|---|")
    for name in names:
        path = arguments.folder / name
        try:
            draws = [compare(path, labels[name], draw) for draw in range(arguments.draws)]
        except subprocess.CalledProcessError as error:
            print(f"| {name} | {error.stderr.strip().splitlines()[-1]} | | | | no |", flush=True)
            continue
        measure, margin = ("accuracy", 0.01) if draws[0][0] else ("R²", 0.02)
        scores = np.mean([scores for _, scores in draws], axis=0)
        passes = scores[0] >= scores[1] - margin
        passed += passes
        figures = " | ".join(f"{score:.3f}" for score in scores)
        print(f"| {name} | {measure} | {figures} | {'yes' if passes else 'no'} |", flush=True)
    print(f"\n{passed} of {len(names)} pass")


if __name__ == "__main__":
    main()
