import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

import pocl as api
from experiments import blobs, models, pocl, save, small, spawn, timeless
from pocl_chaincode.tables import CONTEST
from pocl_learning.weights import packing
from pocl_ledger.embedded import EmbeddedLedger

DEMO = Path(__file__).parents[2] / "examples" / "digits.yaml"


def contests(run):
    with EmbeddedLedger(run.folder / "ledger.sqlite", read_only=True) as ledger:
        return list(ledger.rows(CONTEST).values())


def wait_for_round(process, number):
    assert any(line.startswith(f"round {number}:") for line in process.stderr)


def test_the_demo_learns_digits_and_exports_a_model_for_raw_inputs(tmp_path):
    import keras
    from sklearn.datasets import load_digits

    assert "accuracy" in pocl("run", DEMO, "--out", tmp_path / "run")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["rounds"][-1]["tracks"][0]["metrics"]["accuracy"] >= 0.9
    assert all(round["transfers"] for round in summary["rounds"])
    assert sum(miner["wins"] for miner in summary["miners"].values()) == 10 * 3

    pocl("export", tmp_path / "run", "--miner", "m1", "-o", tmp_path / "model.keras")
    model, digits = keras.saving.load_model(tmp_path / "model.keras"), load_digits()
    x = digits.data.reshape(-1, *model.input_shape[1:])
    assert (model.predict(x, verbose=0).argmax(1) == digits.target).mean() > 0.9
    assert "exists" in pocl("export", tmp_path / "run", "-o", tmp_path / "model.keras", code=2)


def test_the_model_is_the_mean_of_the_winners_clipped_weights(tmp_path):
    miners = [{"name": "big", "share": 12}, *({"name": f"m{n}"} for n in range(3))]
    run = api.run(small(tmp_path, miners, rounds=1, winners=4), tmp_path / "run")
    (contest,) = contests(run)

    def load(digest):
        return packing.load((run.folder / "artifacts" / digest).read_bytes())

    before, after = load(contest.base.weights), load(contest.verdict.model)
    proposed = [load(proposal.weights) for proposal in contest.proposals.values()]
    for name, start in before.items():
        updates = [weights[name].astype(float) - start for weights in proposed]
        norms = np.array([np.linalg.norm(update) for update in updates])
        scales = np.minimum(1, np.median(norms) / norms)
        assert scales.min() < 1
        mean = np.mean([u * s for u, s in zip(updates, scales, strict=True)], axis=0)
        np.testing.assert_allclose(after[name], start + mean, atol=1e-6)


@pytest.mark.parametrize("judging", ["records", "models"])
def test_a_run_repeats_exactly_and_another_seed_does_not(tmp_path, judging):
    experiment = small(tmp_path, judging=judging)
    first, second = (api.run(experiment, tmp_path / name) for name in "ab")
    assert timeless(first.summary) == timeless(second.summary)
    assert models(api.run({**experiment, "seed": 1}, tmp_path / "c")) != models(first)


@pytest.mark.fabric
def test_fabric_gives_the_same_models_and_rewards_and_leaves_only_evidence(tmp_path):
    rule = {"miner": "m1", "type": "inbound", "target": "m2", "from_round": 2, "depth": "deep"}
    experiment = small(tmp_path, rules=[rule], judging="records")
    before = psutil.Process().children(recursive=True)
    fabric = api.run(experiment, tmp_path / "fabric", ledger="fabric")
    assert psutil.Process().children(recursive=True) == before
    assert timeless(fabric.summary) == timeless(api.run(experiment, tmp_path / "embedded").summary)
    assert api.audit(fabric.folder).fault is None

    blocks = fabric.folder / "fabric.blocks"
    blocks.write_bytes(blocks.read_bytes().replace(b'"type":"vote"', b'"type":"veto"', 1))
    assert "Fabric block" in api.audit(fabric.folder).fault


@pytest.mark.parametrize("ledger", ["embedded", pytest.param("fabric", marks=pytest.mark.fabric)])
def test_a_killed_run_resumes_to_the_same_end_on_any_number_of_cores(tmp_path, ledger):
    experiment = small(tmp_path, rounds=30, aggregation="fedadam", judging="records")
    arguments = ("run", save(tmp_path, experiment), "--out", tmp_path / "run", "--ledger", ledger)
    one_core = {min(os.sched_getaffinity(0))}
    with spawn(*arguments, preexec_fn=lambda: os.sched_setaffinity(0, one_core)) as process:
        wait_for_round(process, 3)
        process.kill()
    assert not (tmp_path / "run" / "summary.json").exists()
    assert "never overwrites" in pocl(*arguments, code=2)
    assert "another experiment" in pocl(*arguments, "--resume", "--set", "seed=1", code=2)
    resumed = json.loads(pocl(*arguments, "--resume", "--json"))
    assert timeless(resumed) == timeless(api.run(experiment, tmp_path / "unbroken").summary)
    assert api.audit(tmp_path / "run").fault is None


@pytest.mark.fabric
def test_ctrl_c_leaves_no_process_behind(tmp_path):
    file = save(tmp_path, small(tmp_path, rounds=1000))
    with spawn("run", file, "--out", tmp_path / "run", "--ledger", "fabric") as process:
        wait_for_round(process, 1)
        children = psutil.Process(process.pid).children(recursive=True)
        assert {"peer", "orderer"} <= {child.name() for child in children}
        process.send_signal(signal.SIGINT)
        process.communicate()
    # A process that ends with its parent is listed until the system has collected it.
    assert not psutil.wait_procs(children, timeout=10)[1]


def test_a_silent_miner_is_left_out_after_the_deadline(tmp_path):
    miners = [{"name": "mute", "behaviour": "silent"}, *({"name": f"m{n}"} for n in range(3))]
    run = api.run(small(tmp_path, miners, rounds=1, deadline=0.1), tmp_path / "run")
    (contest,) = contests(run)
    assert contest.absent == {"mute": "missed_propose"}
    assert len(contest.verdict.winners) == 2


def test_own_records_stay_home_unless_their_operator_shares_them(tmp_path):
    own = blobs(tmp_path / "own.npz", 7)
    rows = [row.tobytes() for row in np.load(own)["x"]]

    def play(name, judging, **options):
        miners = [{"name": "own", "data": own, **options}, *({"name": f"m{n}"} for n in range(3))]
        run = api.run(small(tmp_path, miners, rounds=1, judging=judging), tmp_path / name)
        stored = b"".join(path.read_bytes() for path in run.folder.rglob("*") if path.is_file())
        return "own" in contests(run)[0].proposals, any(row in stored for row in rows)

    assert play("default", None) == (True, False)
    assert play("declined", "records") == (False, False)
    assert play("shared", "records", share_records=True) == (True, True)


def test_miners_with_hardly_any_or_hopeless_data_spoil_nothing(tmp_path):
    x, y = (np.load(blobs(tmp_path / "good.npz", 1))[key] for key in "xy")
    files = {"none": (x[:0], y[:0]), "one": (x[:1], y[:1]), "alike": (x[::3], y[::3])}
    files["huge"] = (np.sign(x) * np.float32(3e38), y)
    for name, (inputs, labels) in files.items():
        np.savez(tmp_path / f"{name}.npz", x=inputs, y=labels)
    miners = [{"name": name, "data": tmp_path / f"{name}.npz"} for name in files]
    miners += [{"name": f"m{n}"} for n in range(4)]
    run = api.run(small(tmp_path, miners, rounds=4), tmp_path / "run")
    assert set(contests(run)[0].absent) == {"none", "huge"}
    assert run.summary["miners"]["none"]["metrics"]["accuracy"] > 0.9


def test_a_task_stops_early_once_its_model_hardly_changes(tmp_path):
    stopping = {"by": "change", "threshold": 100, "patience": 2}
    run = api.run(small(tmp_path, rounds=9, stopping=stopping), tmp_path / "run")
    assert len(run.summary["rounds"]) == 2


def test_a_run_in_which_nothing_trains_fails(tmp_path):
    miners = [{"name": "m1", "data": blobs(tmp_path / "own.npz", 1)}]
    file = save(tmp_path, small(tmp_path, miners, judging="records"))
    said = pocl("run", file, "--out", tmp_path / "run", code=1)
    assert "no model was trained, since its rounds were void" in said
    assert "m1: its records stay home" in said
    model = tmp_path / "m.keras"
    assert "no trained model" in pocl("export", tmp_path / "run", "-o", model, code=2)
    assert not model.exists()
    assert api.audit(tmp_path / "run").passed
