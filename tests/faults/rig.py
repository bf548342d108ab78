"""A real network that plays rounds by itself, with the means to get at each of its parts."""

import os
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import requests
import yaml
from click.testing import CliRunner
from gate import Gate
from wires import Wire

from pocl.cli import main
from pocl_ledger.errors import Unavailable
from pocl_ledger.fabric.ledger import FabricLedger
from pocl_ledger.home import Home
from pocl_ledger.views import RoundWatcher
from pocl_network.generation.services import CONFIG
from pocl_network.runtimes.processes import ProcessRuntime
from pocl_network.spec.description import Description

STALL_SECONDS = 180
DEADLINE = 3600
"""So long that no deadline can rescue a round that has stalled."""

TASK = """
name: chaos
task: {rounds: 1000000, epochs: 1, test_records: 10, aggregation: fedavgm}
data: {source: digits, samples: 40}
"""


def wait_until(check, what, seconds=STALL_SECONDS, error=AssertionError):
    """The first true answer. A ledger that is out of reach counts as no answer."""
    until, pause = time.monotonic() + seconds, 0.01
    while time.monotonic() < until:
        with suppress(Unavailable):
            if answer := check():
                return answer
        time.sleep(pause)
        pause = min(pause * 1.2, 0.1)
    raise error(f"waited {seconds} s in vain until {what}")


class Rig:
    """With `own_disks`, each node keeps its data on a tmpfs. Use a mount namespace for that."""

    def __init__(self, folder, organisations=2, *, own_disks=False):
        self.folder = folder
        self.gate = Gate()
        self._own_disks = own_disks
        self._description = Description(
            organisations, miners=3, port=0, deadline=DEADLINE, round_every=0.2, first_task=False
        )

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def pocl(self, *words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, f"`pocl {words[0]}` failed: {result.output}"
        return result.stdout

    def names(self, kind):
        return [node.name for node in self.network.plan.all(kind)]

    def data(self, name):
        return self.network.layout.node(name) / "data"

    def pid(self, name):
        return self.network.processes.pid(name)

    def kill(self, name):
        assert self.pid(name), f"{name} had died by itself"
        self.network.stop(name, kill=True)
        assert not self.pid(name)

    def restart(self, name):
        node = self.network.nodes[name]
        # The system frees a dead process's ports a moment after its files.
        wait_until(lambda: all(a.is_free() for a in node.addresses), f"{name}'s port is free")
        self.network.start(name)
        if not node.is_fabric:
            self.await_health(name)

    def await_health(self, name):
        wait_until(partial(self._is_healthy, self.network.nodes[name]), f"{name} is healthy")

    def listen(self, *names):
        """A function that says whether one of these nodes has logged some words since now."""
        logs = {log: log.stat().st_size for log in map(self.network.processes.log, names)}

        def has_said(words):
            return any(words.encode() in _read_from(*log).lower() for log in logs.items())

        return has_said

    def ask(self, question, *arguments):
        """Put a question to the first peer that answers."""
        *others, last = self.ledgers.values()
        for ledger in others:
            with suppress(Unavailable):
                return question(ledger, *arguments)
        return question(last, *arguments)

    def look(self):
        return self.ask(lambda ledger: self._watchers[ledger].look())

    @contextmanager
    def deadline(self, phase, seconds):
        self.pocl("settings", "set", f"deadlines.{phase}={seconds}")
        try:
            yield
        finally:
            self.pocl("settings", "set", f"deadlines.{phase}={DEADLINE}")

    @contextmanager
    def full_disk(self, name):
        assert self._own_disks
        disk = self.data(name)
        usage = os.statvfs(disk)
        used = (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        _mount("-o", f"remount,size={used + (8 << 20)}", disk)
        with (disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
            while True:
                ballast.write(bytes(1 << 20))
        try:
            yield
        finally:
            (disk / "ballast").unlink()
            _mount("-o", "remount,size=2g", disk)

    def _start(self, stack):
        home = self.folder / "home"
        paths = [str(Path(__file__).with_name("skewed")), os.environ.get("PYTHONPATH")]
        settings = {"POCL_HOME": str(home), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        stack.enter_context(mock.patch.dict(os.environ, settings))
        self.network = network = ProcessRuntime.create(home, self._description)
        stack.callback(network.stop, *network.nodes, kill=True)
        stack.callback(self.gate.open)
        self.organisations = network.organisations
        self._lay_wires(stack)
        for node in network.nodes.values() if self._own_disks else ():
            if node.kind in ("admin", "miner", "peer", "orderer"):
                self.data(node.name).mkdir()
                _mount("-t", "tmpfs", "-o", "size=2g", "tmpfs", self.data(node.name))
        self.pocl("network", "up")
        self.home = Home.find(home)
        self.ledgers = {
            name: stack.enter_context(FabricLedger(network.layout.operator(name), patience=0))
            for name in self.organisations
        }
        self._watchers = {ledger: RoundWatcher(ledger) for ledger in self.ledgers.values()}
        (self.folder / "task.yaml").write_text(TASK)
        self.pocl("task", "submit", self.folder / "task.yaml")

    def _lay_wires(self, stack):
        plan, layout = self.network.plan, self.network.layout
        self.to_admin, self.to_peer, detours = {}, {}, {}
        for name in self.organisations:
            admin, peer = plan.one("admin", name), plan.one("peer", name)
            self.to_admin[name] = Wire(admin.address, partial(self.gate.inspect, name))
            self.to_peer[name] = Wire(peer.address)
            for wires in (self.to_admin, self.to_peer):
                stack.enter_context(closing(wires[name]))
            detours[admin.url] = f"http://{self.to_admin[name].address}"
            client = layout.client(name) / "client.json"
            client.write_text(
                client.read_text().replace(str(peer.address), self.to_peer[name].address)
            )
        for name in (*self.names("miner"), *self.names("aggregator")):
            path = layout.node(name) / CONFIG
            config = yaml.safe_load(path.read_text())
            config["admins"] = [detours[url] for url in config["admins"]]
            path.write_text(yaml.safe_dump(config))
        self.urls = list(detours.values())

    def _is_healthy(self, node):
        self.network.processes.check([node.name])
        with requests.Session() as session, suppress(requests.RequestException):
            session.trust_env = False
            return session.get(f"{node.url}/health", timeout=10).ok
        return False


def _mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _read_from(path, start):
    with path.open("rb") as file:
        file.seek(start)
        return file.read()
