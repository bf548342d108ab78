"""Type `pocl` commands as a user does."""

import json
import os
import subprocess
import sys


class Terminal:
    def __init__(self, folder, prefix=(), **environment):
        self.folder = folder
        self._prefix = prefix
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DOCKER", "COMPOSE"))}
        inherited.pop("POCL_HOME", None)
        self._environment = inherited | {"no_proxy": "*"} | environment

    def run(self, *words, status=0):
        result = subprocess.run(
            [*self._prefix, *map(str, words)],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, (result.stdout + result.stderr)[-6_000:]
        return result.stdout if status < 2 else result.stderr

    def pocl(self, line, status=0):
        return self.run(sys.executable, "-m", "pocl", *line.split(), status=status)

    def json(self, line, status=0):
        return json.loads(self.pocl(f"{line} --json", status))

    def states(self, status=0):
        return {node["name"]: node["state"] for node in self.json("network status", status)}


def walk_through(terminal, restart):
    """Submit, play a round, inspect, restart, and find everything still there."""
    assert terminal.json("submit --rate 50 --duration 1")["accepted"] > 0
    assert "settled" in terminal.pocl("round start --wait")
    supply = terminal.json("ledger supply")
    assert supply["settled"] > 0
    assert supply["issued"] == supply["balances"] + supply["reserved"]
    assert "m1 | " in terminal.pocl("network logs m1")
    restart()
    assert terminal.json("ledger supply") == supply
    assert "Round 2" in terminal.pocl("round start --wait")
