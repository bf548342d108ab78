"""A long run moves miners into more processes. With the thresholds lowered, a short one does."""

import json
import subprocess
import sys

import psutil
import pytest

from experiments import pocl, save, small, timeless
from pocl.experiments.crew import count_cores

pytestmark = pytest.mark.skipif(count_cores() < 2, reason="needs two cores")

EAGER = """
import sys, time
from pocl import process_crew
from pocl.cli import main

process_crew.WORTHWHILE_SECONDS, process_crew.BUSY_CORES = 0, 1000
process_crew.MOST_PROCESSES = 2
is_ready, hear = process_crew._Branch.has_become_ready, process_crew._Branch.hear
heard = []

def wait_until_ready(branch):
    if not heard:
        branch._pipe.poll(120)
    return is_ready(branch)

def tell(branch):
    heard.append(hear(branch))
    if len(heard) == 7:
        print("at work", branch._process.pid, file=sys.stderr, flush=True)
        sys.stdin.readline()
    return heard[-1]

process_crew._Branch.has_become_ready, process_crew._Branch.hear = wait_until_ready, tell
main()
"""


@pytest.fixture
def started(tmp_path):
    """A run that waits in the middle of a round, after another process has played a whole one."""
    miners = [{"name": f"m{n}"} for n in range(5)] + [{"name": "r", "behaviour": "free-rider"}]
    rule = {"miner": "m0", "type": "inbound", "target": "m1", "from_round": 2}
    file = save(tmp_path, small(tmp_path, miners, [rule], rounds=6, judging="records"))
    command = [sys.executable, "-c", EAGER, "run", file, "--out", tmp_path / "spread", "--json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as run:
        try:
            line = next(line for line in run.stderr if line.startswith("at work"))
            yield file, run, psutil.Process(int(line.split()[-1]))
        finally:
            run.kill()


def test_no_bit_changes_when_miners_move_or_their_process_dies(started, tmp_path):
    file, run, branch = started
    branch.kill()
    spread, said = run.communicate("\n")
    assert (run.returncode, said.count("Its miners go on in the first")) == (0, 1)
    alone = subprocess.check_output(
        [sys.executable, "-m", "pocl", "run", file, "--out", tmp_path / "alone", "--json"]
    )
    assert timeless(json.loads(spread)) == timeless(json.loads(alone))
    assert "passed" in pocl("audit", tmp_path / "spread")


def test_the_other_processes_end_with_a_run_that_is_killed(started):
    _, run, _ = started
    run.kill()
    # They share its standard error, which closes only when all have ended.
    assert "Traceback" not in run.communicate(timeout=60)[1]
