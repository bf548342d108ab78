"""Two organisations on two hosts, each a network namespace with one cable to the other."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from terminal import Terminal

from pocl_network.runtimes.processes import ProcessRuntime

# It needs root, as the engine does.
pytestmark = [pytest.mark.docker, pytest.mark.fabric, pytest.mark.timeout(900)]

NETWORK = """
organisations:
  - {name: north, host: 10.77.0.1}
  - {name: south, host: 10.77.0.2}
miners: 3
"""


@pytest.fixture
def hosts(tmp_path):
    if os.geteuid():
        pytest.skip("needs root, to make network namespaces")
    with ExitStack() as stack:
        terminals = []
        for name in ("north", "south"):
            words = ["unshare", "--net", "sh", "-c", "echo; read line"]
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            holder = stack.enter_context(subprocess.Popen(words, **pipes))
            assert holder.stdout.readline()
            home, inside = (
                tmp_path / "homes" / name,
                ("nsenter", f"--net=/proc/{holder.pid}/ns/net"),
            )
            terminals.append(Terminal(tmp_path, inside, POCL_HOME=str(home)))
            stack.callback(ProcessRuntime(home).stop)
        terminals[0].run(*f"ip link add cable type veth peer name cable netns {holder.pid}".split())
        for number, terminal in enumerate(terminals, 1):
            terminal.run("ip", "address", "add", f"10.77.0.{number}/24", "dev", "cable")
            for link in ("lo", "cable"):
                terminal.run("ip", "link", "set", link, "up")
        yield terminals


def test_two_hosts_play_a_round_over_tls(hosts, tmp_path):
    north, south = hosts
    (tmp_path / "network.yaml").write_text(NETWORK)
    north.pocl("network up network.yaml --hand-out homes")
    with ThreadPoolExecutor() as pool:
        greetings = list(pool.map(lambda host: host.pocl("network up"), hosts))
    assert "https://10.77.0.2:7101" in greetings[1]
    south.pocl("wallet send wallet2 wallet1 1")
    assert "m1, m2, m3" in south.pocl("round start --wait")
    assert "passed" in north.pocl("audit")
