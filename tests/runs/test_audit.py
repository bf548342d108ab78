import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import pocl as api
from experiments import POCL, pocl, small
from pocl_aggregator.aggregator import Aggregator, Examination
from pocl_chaincode import functions, lineage, progress
from pocl_learning.errors import BadInput
from pocl_learning.methods import METHODS
from pocl_learning.weights import packing

RULE = {"miner": "m1", "type": "inbound", "target": "m2", "from_round": 2, "depth": "deep"}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    experiment = small(folder, 5, [RULE], judging="records", aggregation="fedavgm")
    return api.run(experiment, folder / "run").folder


@pytest.fixture
def run(honest, tmp_path):
    return shutil.copytree(honest, tmp_path / "run")


def sql(run, statement, *values):
    with closing(sqlite3.connect(run / "ledger.sqlite")) as db, db:
        return db.execute(statement, values).fetchall()


def flipped(data, place):
    changed = bytearray(data)
    changed[place % len(changed)] ^= 1
    return bytes(changed)


def test_an_honest_run_passes_and_says_what_it_could_not_check(honest):
    findings = json.loads(pocl("audit", honest, "--json"))
    assert (findings["checked"]["rounds"], findings["checked"]["models"]) == (2, 4)
    assert "could not check" in pocl("audit", honest)


@settings(max_examples=25)
@given(st.sampled_from(["call", "artifact", "state"]), st.integers(0, 999), st.integers(0, 10**6))
def test_one_changed_byte_anywhere_is_found_and_placed(
    honest, tmp_path_factory, kind, which, place
):
    run = shutil.copytree(honest, tmp_path_factory.mktemp("changed") / "run")
    if kind == "artifact":
        paths = sorted((run / "artifacts").iterdir())
        path = paths[which % len(paths)]
        path.write_bytes(flipped(path.read_bytes(), place))
        expected = path.name
    else:
        table, key, value = (
            ("batches", "number", "batch") if kind == "call" else ("state", "key", "value")
        )
        rows = sql(run, f"SELECT {key}, {value} FROM {table}")
        row, data = rows[which % len(rows)]
        sql(run, f"UPDATE {table} SET {value} = ? WHERE {key} = ?", flipped(data, place), row)
        expected = f"batch {row} " if kind == "call" else row
    assert expected in api.audit(run).fault


def test_a_changed_balance_fails_the_command(run):
    sql(run, "UPDATE state SET value = ? WHERE key = 'income/pocl.wallet1'", b"7")
    assert "income/pocl.wallet1 is 7" in pocl("audit", run, code=1)


def test_a_removed_batch_is_found_in_the_middle_and_at_the_end(run):
    sql(run, "DELETE FROM batches WHERE number = (SELECT max(number) FROM batches)")
    assert "does not follow from the batches" in api.audit(run).fault
    sql(run, "DELETE FROM batches WHERE number = 4")
    assert "batch 4" in api.audit(run).fault


def test_a_forged_call_is_found_even_in_a_chain_that_was_hashed_anew(run):
    from pocl_ledger.embedded import _chain

    previous = ""
    for number, outcomes, batch in sql(run, "SELECT number, outcomes, batch FROM batches"):
        batch = batch.replace(b'"to":"pocl.wallet1"', b'"to":"pocl.wallet2"')
        previous = _chain(previous, batch, outcomes)
        sql(run, "UPDATE batches SET hash = ?, batch = ? WHERE number = ?", previous, batch, number)
    assert "bad signature" in api.audit(run).fault


def test_a_summary_that_flatters_is_found(run):
    summary = json.loads((run / "summary.json").read_text())
    summary["miners"]["m1"]["reward"] += 1
    (run / "summary.json").write_text(json.dumps(summary))
    assert "summary.json" in api.audit(run).fault


@pytest.mark.parametrize("lie", ["model", "contributions", "loss"])
def test_a_dishonest_sole_aggregator_is_found(tmp_path, monkeypatch, lie):
    honest_verdict = Aggregator.reach_verdict

    def dishonest(self, task, contest):
        verdict = honest_verdict(self, task, contest)
        if contest.step != 2:
            return verdict
        if lie == "model":
            weights = packing.load(self._artifacts.get(verdict.model))
            model = self._artifacts.put(packing.dump({k: v * 1.01 for k, v in weights.items()}))
            return replace(verdict, model=model)
        if lie == "loss":
            return replace(verdict, metrics={**verdict.metrics, "loss": 0})
        return replace(verdict, contributions=tuple(c + 1 for c in verdict.contributions))

    monkeypatch.setattr(Aggregator, "reach_verdict", dishonest)
    fault = api.audit(api.run(small(tmp_path), tmp_path / "run").folder).fault
    assert fault.startswith("round 2")
    assert f"the {lie}" in fault


def test_calling_an_artifact_missing_is_a_fault(tmp_path, monkeypatch):
    honest = Examination._check_candidate

    def lose_m1(self, name):
        if name == "m1":
            raise BadInput(f"artifact {self._contest.proposals[name].weights} is missing")
        return honest(self, name)

    with monkeypatch.context() as patch:
        patch.setattr(Examination, "_check_candidate", lose_m1)
        run = api.run(small(tmp_path, winners=4), tmp_path / "run")
    assert "the disqualified should be []" in api.audit(run.folder).fault


def test_a_lineage_that_breaks_a_rule_is_found_even_if_the_contracts_made_it(tmp_path, monkeypatch):
    monkeypatch.setattr(lineage, "is_within", lambda inner, outer: True)
    run = api.run(small(tmp_path, rules=[RULE]), tmp_path / "run")
    assert "step 1 of the model of m1 used the data of m2" in api.audit(run.folder).fault


def test_pruning_frees_the_losers_and_the_audit_still_passes(run):
    before = set((run / "artifacts").iterdir())
    assert json.loads(pocl("prune", run, "--dry-run", "--json"))["artifacts"] > 0
    assert set((run / "artifacts").iterdir()) == before
    removed = json.loads(pocl("prune", run, "--json"))["artifacts"]
    kept = sorted((run / "artifacts").iterdir())
    assert len(kept) == len(before) - removed
    assert api.audit(run).fault is None
    for path in kept[::4]:
        data = path.read_bytes()
        path.unlink()
        assert path.name in api.audit(run).fault
        path.write_bytes(data)


def test_a_folder_that_cannot_be_written_to_is_audited(run):
    for path in (*run.rglob("*"), run):
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Root may write anywhere, unless it is a stranger in a user namespace of its own.
    stranger = ["unshare", "--user"] * (os.geteuid() == 0)
    result = subprocess.run([*stranger, *POCL, "audit", run], capture_output=True, text=True)
    for path in (run, *run.rglob("*")):
        path.chmod(0o700)
    assert "The audit passed" in result.stdout, result.stdout + result.stderr


def test_a_method_that_the_auditor_lacks_is_named_and_is_no_fault(run, monkeypatch):
    monkeypatch.delitem(METHODS, "fedavgm")
    assert "there is no method 'fedavgm'" in pocl("audit", run, code=2)


def test_a_state_of_many_pages_is_checked_to_its_end(run, monkeypatch):
    monkeypatch.setattr(functions, "PAGE_BYTES", 2_000)
    assert api.audit(run).fault is None
    ((last,),) = sql(run, "SELECT max(key) FROM state")
    sql(run, "UPDATE state SET value = ? WHERE key = ?", b"7", last)
    assert f"{last} is 7" in api.audit(run).fault


def test_a_gap_between_two_rules_is_found_even_if_the_contracts_left_it(tmp_path, monkeypatch):
    resolve = progress.resolve
    monkeypatch.setattr(progress, "resolve", lambda *given: resolve(*given[:-1]))
    rule = {"miner": "m1", "type": "inbound", "target": "m2"}
    experiment = small(tmp_path, rules=[rule | {"until_round": 1}, rule | {"from_round": 2}])
    run = api.run(experiment, tmp_path / "run")
    assert "step 1 of the model of m1 used the data of m2" in api.audit(run.folder).fault
