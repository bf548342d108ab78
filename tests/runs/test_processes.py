"""A long run puts honest miners in more processes."""

import json

import psutil
import pytest

import pocl as api
from experiments import pocl, save, small, spawn, timeless
from pocl.experiments.executors import count_cores
from services.admin_apps import eventually

pytestmark = pytest.mark.skipif(count_cores() < 2, reason="needs two cores")


@pytest.fixture
def started(tmp_path):
    """A long run after its first round, with its file and a process that it has started."""
    miners = [{"name": f"m{n}"} for n in range(9)] + [{"name": "r", "behaviour": "label-flip"}]
    rule = {"miner": "m0", "type": "inbound", "target": "m1", "from_round": 39}
    file = save(tmp_path, small(tmp_path, miners, [rule], rounds=40, judging="records"))
    with spawn("run", file, "--out", tmp_path / "spread") as run:
        try:
            assert any(line.startswith("round 1:") for line in run.stderr)
            children = psutil.Process(run.pid).children()
            yield file, run, max(children, key=lambda child: child.memory_info().rss)
        finally:
            run.kill()


def test_no_bit_changes_with_more_processes_nor_when_one_of_them_dies(started, tmp_path):
    file, run, other = started
    other.kill()
    assert "go on with --resume" in run.communicate()[1]
    spread, _ = spawn("run", file, "--out", tmp_path / "spread", "--resume", "--json").communicate()
    assert timeless(json.loads(spread)) == timeless(api.run(file, tmp_path / "alone").summary)
    assert "passed" in pocl("audit", tmp_path / "spread")


def test_the_other_processes_end_with_a_run_that_is_killed(started):
    _, run, other = started
    run.kill()
    eventually(lambda: not other.is_running() or other.status() == psutil.STATUS_ZOMBIE)
    assert "Traceback" not in run.communicate(timeout=60)[1]
