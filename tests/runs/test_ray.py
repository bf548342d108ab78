import json
import os
import subprocess
import sys

import pytest

import pocl
from experiments import save, small, timeless

# Ray listens on every interface, so the cluster lives in a network namespace with only loopback.
CLUSTER = """
import json, os, subprocess, sys
from ray.cluster_utils import Cluster
import ray, pocl

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
node = {"num_cpus": 1, "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
try:
    cluster.add_node(**node)
    cluster.wait_for_nodes()
    notes = sys.argv[3]

    @pocl.behaviour("placed")
    class Placed(pocl.Miner):
        def train(self, turn, starts):
            open(os.path.join(notes, ray.get_runtime_context().get_node_id()), "w").close()
            return super().train(turn, starts)

    placed = ["miners[0].behaviour=placed", "miners[1].behaviour=placed"]
    pocl.run(sys.argv[1], sys.argv[2], ray=cluster.address, overrides=placed)
finally:
    cluster.shutdown()
"""


def test_two_ray_nodes_give_the_hashes_of_a_local_run(tmp_path):
    unshare = ["unshare", "--map-root-user", "--net"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system allows no network namespace, which Ray must be kept in")
    rule = {"miner": "m0", "type": "inbound", "target": "m1", "from_round": 2, "depth": "deep"}
    file = save(tmp_path, small(tmp_path, [{"name": f"m{n}"} for n in range(4)], [rule]))
    (tmp_path / "nodes").mkdir()
    subprocess.run(
        [*unshare, sys.executable, "-c", CLUSTER, file, tmp_path / "ray", tmp_path / "nodes"],
        env={**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "HOME": str(tmp_path)},
        check=True,
    )
    assert len(list((tmp_path / "nodes").iterdir())) == 2
    spread = json.loads((tmp_path / "ray" / "summary.json").read_text())
    assert timeless(spread) == timeless(pocl.run(file, tmp_path / "local").summary)
