"""What only a fresh process can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TRAIN = """
import hashlib, os, sys
if sys.argv[1] == "one":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from learning_cases import pixels, sample, train_once
from pocl_learning.models import draft, make_trainer
from pocl_learning.training import Training
from pocl_learning.weights import packing
assert not {"keras", "tensorflow", "jax"} & set(sys.modules)
schema = pixels((20, 20))
blueprint, start = draft("cnn", schema, 0)
weights = train_once(make_trainer(blueprint, Training()), start, sample(schema, 64))
print(hashlib.sha256(blueprint.dump() + packing.dump(weights)).hexdigest())
assert "pandas" not in sys.modules
import pandas
"""
FIRST_USE = """
import os, sys
from pocl_learning.data.sources import Reading, load_source

class Watcher:
    def find_spec(self, name, path, target=None):
        if name in ("keras", "tensorflow", "jax"):
            print(name, os.environ.get("TF_ENABLE_ONEDNN_OPTS"), os.environ.get("PJRT_NPROC"))
            sys.exit()

sys.meta_path.insert(0, Watcher())
load_source("mnist", Reading(), 0)
"""


def python(*arguments, back_end):
    # This process's back end has set these, and the child must manage without.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_", "PJRT_"))}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=HERE,
        env={**inherited, "KERAS_BACKEND": back_end},
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's CPU affinity")
def test_a_process_is_quiet_and_its_result_does_not_depend_on_its_cores():
    one, every = (python("-c", TRAIN, cores, back_end="tensorflow") for cores in ("one", "all"))
    assert (one.stderr, every.stderr) == ("", "")
    assert len(one.stdout.strip()) == 64
    assert one.stdout == every.stdout


@pytest.mark.parametrize(
    ("back_end", "expected"), [("tensorflow", "tensorflow 1 None\n"), ("jax", "jax None 1\n")]
)
def test_a_data_set_from_keras_sets_the_back_end_up_first(back_end, expected, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert python("-c", FIRST_USE, back_end=back_end).stdout == expected


def test_the_trainer_keeps_its_promises_on_jax():
    chosen = (
        "(stack or other_starts or threads or new_trace or arithmetic or faster or dropout"
        " or early or blows or no_records) and not cifar"
    )
    options = "-q", "-p", "no:cacheprovider", "-k", chosen
    result = python("-m", "pytest", "test_trainer.py", *options, back_end="jax")
    assert result.returncode == 0, result.stdout


def test_an_unknown_back_end_is_refused():
    result = python("-c", "from pocl_learning import backend; backend.load()", back_end="torch")
    assert "set it to tensorflow or jax" in result.stderr
