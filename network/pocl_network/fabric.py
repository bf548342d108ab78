"""The Fabric nodes of a plan, as processes on this host."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pocl_ledger.fabric.ledger import FabricLedger
from pocl_network import chaincode, programs
from pocl_network.deployment import deploy
from pocl_network.layout import Layout
from pocl_network.plan import Node, Plan
from pocl_network.processes import Command, Processes

# Left at `info`, these write several lines for each read and each transaction.
_CHATTY = "endorser,gateway,comm.grpc.server,lifecycle,gossip.privdata,committer.txvalidator"
_ALARMIST = "grpc,gateway.responsechecker,orderer.common.broadcast"
_TUNING = {
    "GOGC": "300",
    "FABRIC_LOGGING_SPEC": f"info:{_CHATTY}=warn:{_ALARMIST}=error",
    "FABRIC_LOGGING_FORMAT": "%{time:2006-01-02 15:04:05.000} %{level} [%{module}] %{message}",
}


class FabricNetwork:
    """It runs the nodes of the given organisations, or of all."""

    def __init__(
        self, layout: Layout, processes: Processes, organisations: Sequence[str] = ()
    ) -> None:
        self.layout = layout
        self.processes = processes
        self.plan = Plan.load(layout.plan)
        self.organisations = organisations or self.plan.organisations
        self._nodes = {
            node.name: node
            for node in self.plan.nodes
            if node.is_fabric and node.organisation in self.organisations
        }
        self._servers = [node.name for node in self._nodes.values() if node.kind == "chaincode"]

    @property
    def names(self) -> list[str]:
        return list(self._nodes)

    def ledger(self, organisation: str, **options: int) -> FabricLedger:
        return FabricLedger(self.layout.client(organisation), **options)

    def command(self, name: str) -> Command:
        return _command(self._nodes[name], self.layout.node(name))

    def start(self, *names: str) -> None:
        self.processes.start({name: self.command(name) for name in names})

    def up(self) -> bool:
        """Returns once calls are endorsed, or False if that awaits other organisations."""
        self.start(*self.names)
        return deploy(self.plan, self.layout, self.organisations, self.version(), self.check)

    def check(self) -> None:
        self.processes.check(self.names)

    def version(self) -> str:
        return chaincode.version(chaincode.pinned(self.layout.node(self._servers[0])))

    def upgrade(self, source: Path = chaincode.SOURCE) -> bool:
        """Run and approve new chaincode over the same state."""
        self.processes.stop(self._servers)
        for name in self._servers:
            chaincode.pin(self.layout.node(name), source)
        return self.up()


def _command(node: Node, folder: Path) -> Command:
    addresses = node.addresses
    if node.kind == "chaincode":
        if not chaincode.pinned(folder).exists():
            chaincode.pin(folder)
        arguments = [sys.executable, "-m", "pocl_chaincode.server", "."]
        path = os.pathsep.join(filter(None, (".", os.environ.get("PYTHONPATH"))))
        return Command(arguments, folder, os.environ | {"PYTHONPATH": path}, addresses)
    program = programs.install() / node.kind
    verb = ["node", "start"] if node.kind == "peer" else ["start"]
    return Command([program, *verb], folder, programs.environment(folder) | _TUNING, addresses)
