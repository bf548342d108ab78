"""A miner on another host: a network namespace that reaches the admin apps over TLS."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from admin_apps import Services, eventually
from sklearn.datasets import load_digits

from pocl_chaincode.records import Settings
from pocl_ledger.members import read_motions

JOIN = """
import sys
from pathlib import Path
from pocl_chaincode.calls import Apply
from pocl_chaincode.records import Role
from pocl_ledger.home import Home

home = Home.join([sys.argv[1]], Path(sys.argv[2]), Path(sys.argv[3]))
home.connect().require(home.new_identity("clinic").sign(Apply(Role.MINER)))
"""


@pytest.fixture
def other_host():
    """The prefix that runs a command there, and the address under which it reaches this host."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("making a network namespace takes root and `ip`")
    name = f"pocl{secrets.token_hex(4)}"
    subnet = f"198.18.{secrets.randbelow(256)}"

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    with ExitStack() as stack:
        ip(f"netns add {name}")
        stack.callback(ip, f"netns delete {name}")
        ip(f"link add {name} type veth peer name eth0 netns {name}")
        ip(f"address add {subnet}.1/30 dev {name}")
        ip(f"link set {name} up")
        ip(f"-n {name} address add {subnet}.2/30 dev eth0")
        ip(f"-n {name} link set eth0 up")
        ip(f"-n {name} link set lo up")
        yield ("ip", "netns", "exec", name), f"{subnet}.1"


def test_a_miner_joins_from_another_host_and_its_records_stay_there(
    tmp_path, other_host, monkeypatch
):
    there, address = other_host
    monkeypatch.setenv("no_proxy", "*")
    clinic, rest = tmp_path / "clinic", tmp_path / "rest"
    clinic.mkdir()
    rest.mkdir()
    x, y = load_digits(return_X_y=True)
    x = (x + np.random.default_rng(0).random(x.shape)).astype(np.float32)
    np.savez(rest / "sample.npz", x=x[:300], y=y[:300])
    np.savez(clinic / "own.npz", x=x[300:], y=y[300:])

    with Services(rest, host=address) as net:
        net.found(Settings(winners=1), miner=["m1", "m2"], aggregator=["a1"])
        join = [sys.executable, "-c", JOIN, net.urls["org2"], net.home.ca, clinic / "home"]
        subprocess.run([*there, *join], check=True)
        serve = ["serve", "miner", "--name", "clinic", "--data", clinic / "own.npz"]
        net.spawn("clinic", *serve, home=clinic / "home", prefix=there)
        # Each judges on all its records, since a draw would follow from its random key.
        data, task = {"source": "sample.npz", "publish": True}, {"test_records": 2000}
        net.submit_task("digits", ["m1", "m2"], data=data, task=task)
        for name in ("m1", "m2"):
            net.start_worker("miner", name)
        net.start_worker("aggregator", "a1")
        eventually(lambda: "waits for the governors" in net.log("clinic"))
        (application,) = read_motions(net.ledger).values()
        net.decide(application.change)
        assert net.settled(net.start_round()).round.seats == {"clinic": 1}

    def holds(folder, records):
        content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        return any(record[:8].tobytes() in content for record in records)

    assert holds(rest / "org2", x[:300]), "the search must find the records that were published"
    assert holds(clinic, x[300:])
    assert not holds(rest, x[300:])
    assert not net.home.key_path("clinic").exists()
