"""A whole network, or some organisations' part of one, as processes that outlive the command."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import requests

from pocl_ledger.errors import Unavailable
from pocl_ledger.files import write_file
from pocl_network.errors import NetworkError
from pocl_network.fabric import chaincode, programs
from pocl_network.fabric.deployment import deploy, wait_for
from pocl_network.generation.founding import found_network
from pocl_network.generation.homes import clear_home, fill_home, is_occupied
from pocl_network.generation.network import generate_network
from pocl_network.generation.services import CONFIG
from pocl_network.runtimes import Runtime, Status
from pocl_network.runtimes.logs import read_log
from pocl_network.runtimes.supervisor import Supervisor
from pocl_network.spec.description import LOOPBACK, Description
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import FABRIC, SERVICES, SHARED_HOST, Kind, Node, Plan


class ProcessRuntime(Runtime):
    """It reads the plan only when it must, so a damaged network can be stopped and removed."""

    hosting = SHARED_HOST

    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.layout = Layout.in_home(self.home)
        self.processes = Supervisor(self.layout.root)

    @staticmethod
    def runs_from(home: Path) -> bool:
        layout = Layout.in_home(home)
        return layout.nodes.exists() or bool(Supervisor(layout.root).running())

    @classmethod
    def create(cls, home: Path, description: Description) -> Self:
        """Write a new network's files, and start nothing."""
        network, plan = cls(home), Plan.draw(description, cls.hosting)
        layout = network.layout
        network._require_ports(plan.nodes)
        if description.ledger == "fabric":
            programs.install()
        if is_occupied(home):
            raise NetworkError(
                f"{home} holds the keys of another network: set POCL_HOME to a new folder"
            )
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with layout.locked():
            if layout.plan.exists():
                raise NetworkError(f"{home} holds a network already: see `pocl network reset`")
            if any(layout.nodes.glob("*/data")):
                raise NetworkError(
                    f"{layout.plan} is lost: restore it, or run `pocl network reset`"
                )
            shutil.rmtree(layout.nodes, ignore_errors=True)
            generate_network(plan, layout, cls.hosting)
            plan.save(layout.plan)
        return network

    @cached_property
    def plan(self) -> Plan:
        if not self.layout.plan.exists():
            raise NetworkError(
                f"no network runs from {self.home}: make one with `pocl network up`, or set "
                "POCL_HOME"
            )
        return Plan.load(self.layout.plan)

    @cached_property
    def organisations(self) -> list[str]:
        """Those that run here, because their folders lie here."""
        admins = [node for node in self.plan.all("admin") if self.layout.node(node.name).exists()]
        if not admins:
            raise NetworkError(
                f"{self.layout.nodes} has lost its nodes: restore it, or run `pocl network reset`"
            )
        return [node.organisation for node in admins]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {n.name: n for n in self.plan.nodes if n.organisation in self.organisations}

    @property
    def is_whole(self) -> bool:
        return self.organisations == self.plan.organisations

    @property
    def is_outdated(self) -> bool:
        """Whether this pocl brings other chaincode than the network runs."""
        return bool(self.names("chaincode")) and self._version() != chaincode.version()

    def names(self, *kinds: Kind) -> list[str]:
        return [name for name, node in self.nodes.items() if node.kind in kinds]

    def status(self) -> list[Status]:
        return [
            Status(
                name,
                "running" if (pid := self.processes.pid(name)) else "stopped",
                str(node.address) if node.is_fabric else node.url,
                pid,
            )
            for name, node in self.nodes.items()
        ]

    def read_log(self, name: str, lines: int, *, follow: bool) -> Iterator[bytes]:
        return read_log(self.processes.log(self._node(name).name), lines, follow=follow)

    def start(self, *names: str) -> None:
        if names:
            self._launch(names)
            return
        nodes = self.nodes
        with self.layout.locked():
            self._require_ports(nodes.values())
            stopped = [name for name in nodes if not self.processes.pid(name)]
            try:
                fill_home(self.home, self.plan, self.layout, self.organisations, self.hosting)
                wait_for(self._join_majority)
                # Founding comes before any admin app listens, or a stranger could found it.
                found_network(self.plan, self.layout, self.organisations[0], self._check_fabric)
                self._start_services()
            except BaseException:
                # A part stays up, since the other hosts may be waiting for it.
                if self.is_whole:
                    self.processes.stop(stopped)
                raise

    def stop(self, *names: str, kill: bool = False) -> None:
        if names or kill:
            self.processes.stop([self._node(name).name for name in names or self.nodes], kill=kill)
            return
        with self.layout.locked():
            running = self.processes.running()
            # Services go first, so that they can finish what they are doing on the ledger.
            self.processes.stop(n for n in running if (self.layout.node(n) / CONFIG).exists())
            self.processes.stop(running)

    def upgrade(self) -> bool:
        services = self.names(*SERVICES)
        with self.layout.locked():
            self.processes.stop(services)
            in_force = self.upgrade_chaincode()
            if in_force:
                found_network(self.plan, self.layout, self.organisations[0], self._check_fabric)
            self._start_services()
        return in_force

    def upgrade_chaincode(self, source: Path = chaincode.SOURCE) -> bool:
        """Run and approve the contracts in `source`. False until a majority have done so."""
        self.processes.stop(self.names("chaincode"))
        for name in self.names("chaincode"):
            chaincode.pin(self.layout.node(name), source)
        return self._start_fabric()

    def remove(self) -> None:
        self.stop()
        clear_home(self.home)
        shutil.rmtree(self.layout.root)

    def hand_key(self, key: Path, name: str) -> bool:
        folder = self.layout.node(name)
        if folder.exists():
            write_file(folder / key.name, key.read_bytes(), mode=0o600)
        return folder.exists()

    def _join_majority(self) -> None:
        if not self._start_fabric():
            raise Unavailable("too few organisations have approved this version of the chaincode")

    def _start_fabric(self) -> bool:
        """Returns once calls are endorsed, or False if that awaits other organisations."""
        if not self.names(*FABRIC):
            return True
        self._launch(self.names(*FABRIC))
        version = self._version()
        return deploy(self.plan, self.layout, self.organisations, version, self._check_fabric)

    def _check_fabric(self) -> None:
        self.processes.check(self.names(*FABRIC))

    def _version(self) -> str:
        return chaincode.version(chaincode.pinned(self.layout.node(self.names("chaincode")[0])))

    def _start_services(self) -> None:
        self._launch(self.names(*SERVICES))
        for name in self.names(*SERVICES):
            wait_for(self._check_health, name, watch=lambda: self.processes.check(self.nodes))

    def _check_health(self, name: str) -> None:
        node = self.nodes[name]
        url = node.url if node.address.local else node.url_at(LOOPBACK)
        try:
            with requests.Session() as session:
                session.trust_env = False
                session.verify = str(self.layout.trusted)
                session.get(f"{url}/health", timeout=10).raise_for_status()
        except requests.RequestException as error:
            raise Unavailable(f"{name} does not answer: {error}") from None

    def _node(self, name: str) -> Node:
        if name not in self.nodes:
            raise NetworkError(f"there is no {name} here: choose from {', '.join(self.nodes)}")
        return self.nodes[name]

    def _require_ports(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if not self.processes.pid(node.name):
                for address in node.addresses:
                    address.require_free(node.name)

    def _launch(self, names: Iterable[str]) -> None:
        """Start those that are not running, or none if one of their ports is taken."""
        nodes = [self._node(name) for name in names]
        self._require_ports(nodes)
        for node in nodes:
            folder = self.layout.node(node.name)
            arguments, environment = _command(node, folder)
            self.processes.start(node.name, arguments, folder, environment)


def _command(node: Node, folder: Path) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment that run a node in its folder."""
    if node.kind in ("peer", "orderer"):
        verb = ["node", "start"] if node.kind == "peer" else ["start"]
        program = str(programs.install() / node.kind)
        return [program, *verb], programs.environment(folder) | programs.TUNING
    environment = dict(os.environ)
    if node.kind == "chaincode":
        if not chaincode.pinned(folder).exists():
            chaincode.pin(folder)
        path = os.pathsep.join(filter(None, (".", os.environ.get("PYTHONPATH"))))
        environment["PYTHONPATH"] = path
        return [sys.executable, "-m", "pocl_chaincode.server", "."], environment
    if node.kind != "admin":
        # Large models pass through temporary files, and /tmp often lies in memory.
        environment["TMPDIR"] = str(folder)
    return [sys.executable, "-m", "pocl", "serve", node.kind, CONFIG], environment
