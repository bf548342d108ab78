"""A Fabric network of format 1, stopped in round 2 of 3. Never make its archive anew: add one.

A replay is under way, a motion and an application wait, org2's governor has been replaced while its
admin app kept the old key, and a mistyped organisation has a vote. The archive has the network's
throw-away keys, and leaves out its copy of the contracts.
"""

import tarfile
from pathlib import Path

import pytest

from network.terminal import Terminal
from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.evidence import verify
from pocl_ledger.home import Home
from pocl_network.runtimes.processes import ProcessRuntime


@pytest.fixture
def terminal(tmp_path):
    with tarfile.open(Path(__file__).with_name("network-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    yield Terminal(tmp_path, POCL_HOME=str(tmp_path / "home"))
    ProcessRuntime(tmp_path / "home").stop()


@pytest.mark.fabric
def test_a_stored_network_upgrades_finishes_its_task_and_audits(terminal, tmp_path):
    terminal.pocl("network up")
    assert terminal.states(status=1)["org2-admin"] == "keyless"
    terminal.pocl("member hand-over heir")
    terminal.pocl("member remove typo --with-organisation")
    assert {motion["proposer"] for motion in terminal.json("settings motions").values()} == {
        "org1-governor",
        "clinic",
    }
    for _ in range(4):
        if terminal.json("task list")[0]["status"] == "running":
            last = terminal.json("round start --wait")
    assert [track["step"] for track in last["tracks"]] == [3, 3]
    assert set(terminal.states().values()) == {"running"}
    assert terminal.json("wallet balance wallet2") == {"wallet2": 1_000_009_000_000}

    findings = terminal.json("audit")
    assert findings["checked"]["models"] == 6
    assert any("they are of format 1" in matter for matter in findings["unchecked"])
    with Home.find(tmp_path / "home").connect() as ledger:
        blocks = list(ledger.blocks())
    old = next(block for block in blocks if b'"amount":5000000' in block.data.data[0])
    old.data.data[0] = old.data.data[0].replace(b'"amount":5000000', b'"amount":6000000')
    with pytest.raises(BadEvidence, match=f"Fabric block {old.header.number}:"):
        list(verify(blocks))
