"""What earlier versions stored must open, whole. Never make these archives anew: add one."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from experiments import pocl
from pocl_chaincode.calls import Transfer
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.identity import Identity


@pytest.fixture(params=sorted(Path(__file__).parent.glob("run-*.tar.xz")), ids=lambda p: p.name)
def run(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def test_a_stored_run_passes_the_audit_and_can_be_shown_and_exported(run, tmp_path):
    assert json.loads(pocl("audit", run, "--json"))["checked"]["models"] == 4
    assert "Catch-up contest" in pocl("ledger", "round", "--from", run)
    pocl("report", run)
    assert "after 2 steps" in pocl("export", run, "--miner", "m1", "-o", tmp_path / "m.keras")


def test_a_stored_key_still_spends_on_a_stored_ledger(run):
    wallet = Identity.load(run.parent / "wallet.key")
    with EmbeddedLedger(run / "ledger.sqlite") as ledger:
        assert ledger.send([wallet.sign(Transfer("m1", 1))])[0].accepted


def test_a_newer_format_is_refused(run):
    with closing(sqlite3.connect(run / "ledger.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "upgrade pocl" in pocl("ledger", "supply", "--from", run, code=1)
    manifest = run / "run.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 99}))
    assert "upgrade pocl" in pocl("audit", run, code=2)
