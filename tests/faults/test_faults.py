"""Faults on real processes and real Fabric. docs/faults.md says what each must leave intact."""

import os
import subprocess
import sys

import chaos
import pytest
from rig import Rig

SEED = int(os.environ.get("POCL_CHAOS_SEED", 0))
COUNT = int(os.environ.get("POCL_CHAOS_COUNT", 200))
ORGANISATIONS = int(os.environ.get("POCL_CHAOS_ORGANISATIONS", 2))

# When the first process of a PID namespace ends, the system ends all the others.
NAMESPACES = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]


@pytest.mark.fabric
def test_nothing_is_lost_when_each_kind_of_process_is_killed(tmp_path):
    cards = [
        ("kill a miner", "reveal"),
        ("kill a miner", "seal"),
        ("kill a miner", "vote"),
        ("kill the aggregator", "aggregate"),
        ("kill an admin app", "predict"),
        ("kill a chaincode server", "propose"),
        ("kill a peer", "vote"),
        ("kill an orderer", chaos.BETWEEN),
        ("lose the reply to an answer", "aggregate"),
        ("lose the reply to a transfer", "vote"),
        ("commit a transaction as invalid", "aggregate"),
        ("drop a peer's event stream", "reveal"),
        ("damage a copy of a model", "aggregate"),
        ("damage a copy of a candidate", "vote"),
        ("skew an admin app by 8 s", "propose"),
    ]
    chaos.play(Rig(tmp_path), cards, seed=0)


@pytest.mark.chaos
@pytest.mark.fabric
@pytest.mark.timeout(600 + 20 * COUNT)
def test_seeded_faults_lose_nothing(tmp_path):
    as_root = ["--map-root-user"] if os.getuid() else []
    arguments = map(str, (chaos.__file__, tmp_path, SEED, COUNT, ORGANISATIONS))
    status = subprocess.run([*NAMESPACES, *as_root, sys.executable, *arguments]).returncode
    assert status == 0, (
        f"the logs are in {tmp_path / 'home/network/logs'}. To deal the same faults again:\n"
        f"POCL_CHAOS_SEED={SEED} POCL_CHAOS_COUNT={COUNT}"
        f" POCL_CHAOS_ORGANISATIONS={ORGANISATIONS} make chaos"
    )
