"""The two sizes, and made-up files of each."""

import io
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from PIL import Image


class Size(NamedTuple):
    rows: int
    """Of a table with 24 numbers and 6 categories."""
    images: int
    """JPEGs of 48 × 48, in a tar."""
    miners: int
    """Of a run, as are the next two."""
    rules: int
    rounds: int
    planned: int
    """Miners of an experiment that is resolved and not run. One in twenty has a rule."""
    wallets: int
    """Of a network, as are the rest."""
    transfers: int
    blocks: int
    clutter: int
    """How many queued tasks, rules and applications there are, of each."""
    artifact: int
    """Bytes."""
    records: int
    """Calls, keys or records in one request."""


SIZES = {
    "small": Size(500, 200, 5, 1, 3, 20, 8, 200, 2, 2, 10_000, 10),
    "large": Size(300_000, 30_000, 120, 3, 25, 1_200, 1_000, 150_000, 30, 150, 200_000_000, 2_000),
}


def write_files(size: Size) -> None:
    random = np.random.default_rng(7)
    _write_table(random, size.rows)
    _write_images(random, size.images)
    x = random.normal(size=(size.miners * 100, 40)).astype(np.float32)
    np.savez("arrays.npz", x=x, y=x[:, :5].argmax(axis=1))
    _write_experiment("run.yaml", size.miners, size.rules, size.rounds)
    _write_experiment("planned.yaml", size.planned, size.planned // 20, size.rounds)
    table = {"task": {"rounds": 1}, "data": {"source": "table.csv", "label": "outcome"}}
    Path("task.yaml").write_text(yaml.safe_dump(table))
    Path("table.yaml").write_text(yaml.safe_dump(table | {"miners": 5}))


def _write_table(random: np.random.Generator, rows: int) -> None:
    table = pd.DataFrame(random.normal(50, 20, (rows, 24)).round(3)).add_prefix("reading ")
    for number in range(6):
        table[f"kind {number}"] = random.choice([f"sort {c}" for c in "abcdefgh"], rows)
    table["outcome"] = np.where(table["reading 0"] > table["reading 1"], "kept", "lost")
    table.to_csv("table.csv", index=False)


def _write_images(random: np.random.Generator, count: int) -> None:
    with tarfile.open("images.tar.gz", "w:gz", compresslevel=1) as archive:
        for number in range(count):
            file, blots = io.BytesIO(), random.integers(256, size=(6, 6, 3), dtype=np.uint8)
            Image.fromarray(blots).resize((48, 48)).save(file, "JPEG")
            member = tarfile.TarInfo(f"images/class{number % 7}/{number}.jpg")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))


def _write_experiment(name: str, miners: int, rules: int, rounds: int) -> None:
    experiment = {
        "task": {"rounds": rounds, "judging": "records"},
        "data": {"source": "arrays.npz"},
        "miners": [{"name": f"m{number}"} for number in range(1, miners + 1)],
        "rules": [
            {"miner": f"m{n}", "type": "inbound", "target": f"m{miners - n}", "from_round": 2 + n}
            for n in range(1, rules + 1)
        ],
    }
    Path(name).write_text(yaml.safe_dump(experiment))
