"""A whole network, or some organisations' part of one, as processes that outlive the command."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import requests

from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.errors import Unavailable
from pocl_network import chaincode, programs
from pocl_network.deployment import found_network, send_founding, wait_for
from pocl_network.description import LOOPBACK, Description
from pocl_network.errors import NetworkError
from pocl_network.fabric import FabricNetwork
from pocl_network.generation import generate_network
from pocl_network.homes import clear_home, furnish_home, is_occupied
from pocl_network.layout import Layout
from pocl_network.logs import read_log
from pocl_network.plan import Node, Plan
from pocl_network.processes import Command, Processes
from pocl_network.services import CONFIG
from pocl_network.status import Status


class Network:
    """The network in a home. It runs the organisations whose folders lie there."""

    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.layout = layout = Layout.in_home(self.home)
        if not layout.plan.exists():
            raise NetworkError(
                f"no network runs from {home}: make one with `pocl network up`, or set POCL_HOME"
            )
        self.plan = plan = Plan.load(layout.plan)
        self.processes = Processes(layout.root)
        self.organisations = [
            node.organisation for node in plan.all("admin") if layout.node(node.name).exists()
        ]
        if not self.organisations:
            raise NetworkError(
                f"{layout.nodes} has lost its nodes: restore it, or run `pocl network reset`"
            )
        self.nodes = {n.name: n for n in plan.nodes if n.organisation in self.organisations}
        self.fabric = (
            FabricNetwork(layout, self.processes, self.organisations)
            if plan.description.ledger == "fabric"
            else None
        )

    @classmethod
    def create(cls, home: Path, description: Description) -> Self:
        """Write a new network's files, and start nothing."""
        plan, layout = Plan.draw(description), Layout.in_home(home.absolute())
        for node in plan.nodes:
            for address in node.addresses:
                address.require_free(node.name)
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
            generate_network(plan, layout)
            plan.save(layout.plan)
        return cls(home)

    @property
    def is_whole(self) -> bool:
        return self.organisations == self.plan.organisations

    @property
    def is_outdated(self) -> bool:
        """Whether this pocl brings other chaincode than the network runs."""
        return self.fabric is not None and self.fabric.version() != chaincode.version()

    def up(self) -> None:
        """Start what is not running, and return once all of it answers."""
        with self.layout.locked():
            stopped = [name for name in self.nodes if not self.processes.pid(name)]
            for name in stopped:
                for address in self.nodes[name].addresses:
                    address.require_free(name)
            try:
                self._up()
            except BaseException:
                # A part stays up, since the other hosts may be waiting for it.
                if self.is_whole:
                    self.processes.stop(stopped)
                raise

    def start(self, *names: str) -> None:
        """Start single nodes, without waiting for them."""
        self.processes.start({name: self._command(self._node(name)) for name in names})

    def stop(self, *names: str, kill: bool = False) -> None:
        self.processes.stop([self._node(name).name for name in names], kill=kill)

    def upgrade(self) -> bool:
        """Run this pocl's code over the same state. False if other organisations must follow."""
        with self.layout.locked():
            services = [node.name for node in self._services()]
            self.processes.stop(services)
            in_force = self.fabric.upgrade() if self.fabric else True
            if in_force:
                self._found()
            self._serve()
        return in_force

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

    def _up(self) -> None:
        furnish_home(self.home, self.plan, self.layout, self.organisations)
        # Founding comes before any admin app listens, or a stranger could found the network.
        if self.fabric:
            wait_for(_join_majority, self.fabric)
        self._found()
        self._serve()

    def _found(self) -> None:
        if self.fabric:
            found_network(self.layout, self.organisations[0], self.fabric.check)
        else:
            with EmbeddedLedger(self.layout.embedded) as ledger:
                send_founding(ledger, self.layout)

    def _serve(self) -> None:
        services = self._services()
        self.start(*(node.name for node in services))
        for node in services:
            wait_for(self._check_health, node, watch=lambda: self.processes.check(self.nodes))

    def _services(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.is_fabric]

    def _check_health(self, node: Node) -> None:
        url = node.url.replace(f"//{node.address.host}:", f"//{LOOPBACK}:")
        try:
            with requests.Session() as session:
                session.trust_env = False
                session.verify = node.address.local or str(self.layout.trusted)
                session.get(f"{url}/health", timeout=10).raise_for_status()
        except requests.RequestException as error:
            raise Unavailable(f"{node.name} does not answer: {error}") from None

    def _node(self, name: str) -> Node:
        if name not in self.nodes:
            raise NetworkError(f"there is no {name} here: choose from {', '.join(self.nodes)}")
        return self.nodes[name]

    def _command(self, node: Node) -> Command:
        if self.fabric and node.is_fabric:
            return self.fabric.command(node.name)
        arguments = [sys.executable, "-m", "pocl", "serve", node.kind, CONFIG]
        folder = self.layout.node(node.name)
        # Large models pass through temporary files, and /tmp often lies in memory.
        environment = None if node.kind == "admin" else os.environ | {"TMPDIR": str(folder)}
        return Command(arguments, folder, environment, node.addresses)


def stop_network(home: Path) -> None:
    """Needs no plan, so that it works on a damaged network too."""
    layout = Layout.in_home(home)
    with layout.locked():
        processes = Processes(layout.root)
        # Those who use the ledger go first, so that they can finish what they are doing.
        services = (layout.node(name) / CONFIG for name in processes.running())
        processes.stop(config.parent.name for config in services if config.exists())
        processes.stop(processes.running())


def remove_network(home: Path) -> None:
    stop_network(home)
    clear_home(home)
    shutil.rmtree(Layout.in_home(home).root)


def _join_majority(fabric: FabricNetwork) -> None:
    if not fabric.up():
        raise Unavailable("too few organisations have approved this version of the chaincode")
