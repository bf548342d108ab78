import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from fabric_parts import found, settle, transfer
from fabric_protos.common import common_pb2 as common

from pocl_chaincode.tables import LANE
from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.evidence import verify
from pocl_network.errors import NetworkError
from pocl_network.fabric import chaincode
from pocl_network.spec.description import Description
from pocl_network.spec.plan import FABRIC, Plan
from pocl_network.throwaway import fabric_ledger, fabric_network

pytestmark = pytest.mark.fabric

HOLDER = """
import pathlib, sys
from pocl_network.throwaway import fabric_ledger
with fabric_ledger(pathlib.Path(sys.argv[1])):
    print("up", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A network that has stopped, after one transfer."""
    folder = tmp_path_factory.mktemp("a folder's name")
    with fabric_ledger(folder) as ledger:
        found(ledger)
        ledger.require(transfer())
    return folder


def alive(processes):
    psutil.wait_procs(processes, timeout=0)
    return [each for each in processes if each.is_running() and each.status() != "zombie"]


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_its_parent_and_the_state_does(folder, sign):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], **pipes) as parent:
        assert parent.stdout.readline() == b"up\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        assert sum(child.name() in ("peer", "orderer") for child in children) == 3
        parent.send_signal(sign)
        parent.wait()
    for _ in range(300):
        psutil.wait_procs(alive(children), timeout=0.1)
    assert not alive(children)
    with fabric_ledger(folder) as ledger:
        assert ledger.need(LANE, "org1").transfers == 1


def test_nodes_listen_on_loopback_and_keep_their_keys_to_themselves(folder):
    with fabric_network(folder) as network:
        nodes = [psutil.Process(network.processes.pid(name)) for name in network.names(*FABRIC)]
        sockets = [each for node in nodes for each in node.net_connections()]
        hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets}
        assert hosts == {"127.0.0.1"}
        with pytest.raises(NetworkError, match="another command is using"), fabric_ledger(folder):
            pass
    assert not alive(nodes)
    keys = [file for file in folder.rglob("*") if file.name.endswith((".key", "_sk"))]
    assert {file.stat().st_mode & 0o777 for file in keys} == {0o600}
    assert (folder / "nodes").stat().st_mode & 0o777 == 0o700


def test_a_port_that_was_taken_meanwhile_is_named(folder):
    address = Plan.load(folder / "plan.json").one("peer", "org2").address
    with (
        socket.create_server((address.host, address.port)),
        pytest.raises(NetworkError, match=f"port {address.port}, which org2-peer needs, is in use"),
        fabric_ledger(folder),
    ):
        pass


def test_an_upgrade_runs_the_new_code_over_the_old_state(folder, tmp_path):
    source = shutil.copytree(chaincode.SOURCE, tmp_path / "source")
    money = source / "money.py"
    money.write_text(money.read_text().replace("Why.NO_WALLET", "Why.NO_MINER"))
    with fabric_network(folder) as network, network.ledger("org1", patience=30) as ledger:
        assert "there is no wallet" in ledger.send([transfer(to="stranger")])[0].note
        assert network.upgrade_chaincode(source)
        assert "there is no miner" in ledger.send([transfer(to="stranger")])[0].note
        assert ledger.need(LANE, "org1").transfers == 1
        assert len(list(verify(ledger.blocks()))) == 4


@pytest.mark.parametrize("consensus", ["raft", "smartbft"])
def test_three_organisations_go_on_without_a_peer_and_an_orderer(tmp_path, consensus):
    description = Description(organisations=3, consensus=consensus, port=0)
    with fabric_network(tmp_path, description) as network, network.ledger("org1") as ledger:
        found(ledger, network.organisations)
        network.processes.stop(["org3-peer", "org3-orderer1"], kill=True)
        settle(ledger, transfer())
        assert ledger.need(LANE, "org1").transfers == 1
        blocks = list(ledger.blocks())
    assert list(verify(blocks))[-1][0].outcomes[0].kind == "transfer"
    metadata = common.Metadata.FromString(blocks[-1].metadata.metadata[common.SIGNATURES])
    del metadata.signatures[2 if consensus == "smartbft" else 0 :]
    blocks[-1].metadata.metadata[common.SIGNATURES] = metadata.SerializeToString()
    with pytest.raises(BadEvidence, match="orderers signed it"):
        list(verify(blocks))
