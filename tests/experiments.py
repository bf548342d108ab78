"""Small experiments on made-up data, and the command line as users call it."""

import subprocess
import sys

import numpy as np
import yaml
from click.testing import CliRunner

from pocl.cli import main

POCL = [sys.executable, "-m", "pocl"]


def blobs(path, seed, count=48):
    """Three classes in eight dimensions. Each seed gives other records of the same problem."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 3
    x = np.random.default_rng(0).normal(size=(3, 8))[y] + random.normal(0, 0.7, size=(count, 8))
    np.savez(path, x=x.astype("float32"), y=y)
    return str(path)


def small(folder, miners=4, rules=(), **task):
    return {
        "task": {"model": "mlp", "rounds": 2, "winners": 2, "learning_rate": 0.01, **task},
        "data": {"source": blobs(folder / "source.npz", 0, 600)},
        "miners": miners,
        "rules": list(rules),
    }


def save(folder, experiment):
    path = folder / "experiment.yaml"
    path.write_text(yaml.safe_dump(experiment))
    return path


def models(run):
    return {name: miner["model"] for name, miner in run.summary["miners"].items()}


def timeless(summary):
    return {**summary, "rounds": [{**round, "seconds": 0} for round in summary["rounds"]]}


def pocl(*arguments, code=0):
    """Run a command in this process, and answer with all that it printed."""
    result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout if code == 0 else result.output


def spawn(*arguments, **options):
    command = [*POCL, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
