"""What earlier versions stored must open, whole. Never make these archives anew: add one."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pocl as api
from experiments import pocl
from pocl_chaincode.calls import Transfer
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.identity import Identity

HERE = Path(__file__).parent


def unpack(archive, folder):
    with tarfile.open(HERE / archive) as opened:
        opened.extractall(folder, filter="data")
    return folder / "run"


def sql(run, statement, *values):
    with closing(sqlite3.connect(run / "ledger.sqlite")) as db, db:
        return db.execute(statement, values).fetchall()


@pytest.fixture(params=sorted(HERE.glob("run-*.tar.xz")), ids=lambda p: p.name)
def run(request, tmp_path):
    return unpack(request.param, tmp_path)


@pytest.fixture
def unfinished(tmp_path):
    """Stopped in round 3 of 4, in the second step of a replay, on a table with unsorted columns."""
    return unpack("unfinished-1.tar.xz", tmp_path)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    run = unpack("unfinished-1.tar.xz", tmp_path_factory.mktemp("resumed"))
    return api.run(run.parent / "experiment.yaml", run, resume=True)


def test_a_stored_run_passes_the_audit_and_can_be_shown_and_exported(run, tmp_path):
    assert json.loads(pocl("audit", run, "--json"))["checked"]["models"] == 4
    assert "Catch-up contest" in pocl("ledger", "round", "--from", run)
    pocl("report", run)
    assert "after 2 steps" in pocl("export", run, "--miner", "m1", "-o", tmp_path / "m.keras")


def test_a_stored_key_still_spends_on_a_stored_ledger(run):
    wallet = Identity.load(run.parent / "wallet.key")
    with EmbeddedLedger(run / "ledger.sqlite") as ledger:
        assert ledger.send([wallet.sign(Transfer("m1", 1))])[0].accepted
    assert api.audit(run).fault is None


def test_a_newer_format_is_refused(run):
    sql(run, "PRAGMA user_version = 99")
    assert "upgrade pocl" in pocl("ledger", "supply", "--from", run, code=1)
    manifest = run / "run.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 99}))
    assert "upgrade pocl" in pocl("audit", run, code=2)


def test_an_unfinished_run_reports_exports_and_audits_without_being_changed(unfinished, tmp_path):
    before = (unfinished / "ledger.sqlite").read_bytes()
    pocl("report", unfinished)
    assert "after 2 steps" in pocl(
        "export", unfinished, "--miner", "m2", "-o", tmp_path / "m.keras"
    )
    assert "21 batches by a replay, since they are of format 1" in pocl("audit", unfinished)
    assert (unfinished / "ledger.sqlite").read_bytes() == before


def test_an_unfinished_run_resumes_in_its_open_round(resumed):
    rounds = resumed.summary["rounds"]
    assert [(each["round"], each["contests"]) for each in rounds] == [
        (1, 1),
        (2, 1),
        (3, 4),
        (4, 2),
    ]
    assert [track["step"] for track in rounds[-1]["tracks"]] == [4, 4]
    assert (
        rounds[0]["tracks"][0]["metrics"]["loss"]
        == 9e9
        < rounds[-1]["tracks"][0]["metrics"]["loss"]
    )
    assert api.audit(resumed.folder).checked["models"] == 8
    assert sql(resumed.folder, "PRAGMA user_version") == [(2,)]


@settings(max_examples=40)
@given(st.sampled_from(["batch", "outcomes", "state"]), st.integers(0, 999), st.integers(0, 10**6))
def test_one_changed_byte_of_an_upgraded_history_is_found(resumed, tmp_path_factory, kind, row, at):
    run = shutil.copytree(resumed.folder, tmp_path_factory.mktemp("changed") / "run")
    table, key, value = (
        ("state", "key", "value") if kind == "state" else ("batches", "number", kind)
    )
    old = "key NOT LIKE 'format-1/%'" if kind == "state" else "number <= 21"
    rows = sql(run, f"SELECT {key}, {value} FROM {table} WHERE {old}")
    name, data = rows[row % len(rows)]
    changed = bytearray(data)
    changed[at % len(changed)] ^= 1
    sql(run, f"UPDATE {table} SET {value} = ? WHERE {key} = ?", bytes(changed), name)
    assert (name if kind == "state" else f"batch {name} ") in api.audit(run).fault


@pytest.mark.parametrize(
    ("key", "old", "new", "fault"),
    [
        ("income/m3", b"", b"1", "income/m3: the income should be"),
        ("spending/pocl.wallet1", b'"spent":', b'"spent":1', "the spending should be"),
        ("head/", b'"rewards":', b'"rewards":1', "the money issued should be"),
        ("round/0000000001", b'"rewards":{"m3":', b'"rewards":{"m3":1', "the rewards"),
        ("round/0000000002", b'"model":"', b'"model":"0","x":"', "damaged"),
        ("chunk/org1/0", b'"pocl.wallet1",', b'"m1",', "the transfer should be"),
        ("contest/0000000001/%", b'"ballots":{"m1":[', b'"ballots":{"m1":["m1",', "the ballots"),
        ("contest/0000000001/%", b'"bounds":[', b'"bounds":[1', "the bounds"),
        ("contest/0000000002/%", b'"seats":2', b'"seats":1', "the winners should be"),
        ("task/experiment", b'"rounds":4', b'"rounds":5', "task/experiment"),
    ],
)
def test_a_state_of_format_1_must_follow_from_the_signed_calls(unfinished, key, old, new, fault):
    ((key, value),) = sql(unfinished, "SELECT key, value FROM state WHERE key LIKE ?", key)
    assert old in value
    sql(unfinished, "UPDATE state SET value = ? WHERE key = ?", value.replace(old, new, 1), key)
    assert fault in api.audit(unfinished).fault


def test_a_forged_call_of_format_1_is_found_in_a_chain_that_was_hashed_anew(unfinished):
    from pocl_ledger.embedded import _chain

    previous = ""
    for number, outcomes, batch in sql(unfinished, "SELECT number, outcomes, batch FROM batches"):
        batch = batch.replace(b'"to":"pocl.wallet1"', b'"to":"pocl.wallet2"')
        previous = _chain(previous, batch, outcomes)
        sql(
            unfinished,
            "UPDATE batches SET hash = ?, batch = ? WHERE number = ?",
            previous,
            batch,
            number,
        )
    assert "bad signature" in api.audit(unfinished).fault
