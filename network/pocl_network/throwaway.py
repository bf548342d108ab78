"""A Fabric network of real processes that lives as long as a `with` block."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pocl_ledger.fabric.ledger import FabricLedger
from pocl_network.generation.network import generate_fabric
from pocl_network.runtimes.processes import ProcessRuntime
from pocl_network.runtimes.supervisor import Supervisor, mortal_group
from pocl_network.spec.description import Description
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import SHARED_HOST, Plan

TWO_ORGANISATIONS = Description(miners=0, aggregators=0, port=0)


class ThrowawayNetwork(ProcessRuntime):
    """Its files lie straight in a folder, and its processes join a group. It has no services."""

    def __init__(self, folder: Path, group: int) -> None:
        super().__init__(folder)
        self.layout = Layout(self.home)
        self.processes = Supervisor(self.home, group)

    def ledger(self, organisation: str, **options: int) -> FabricLedger:
        return FabricLedger(self.layout.client(organisation), **options)


@contextmanager
def fabric_ledger(folder: Path) -> Iterator[FabricLedger]:
    """The ledger as `org1` sees it. On a folder that was used before, it goes on from there."""
    with fabric_network(folder) as network, network.ledger("org1", patience=30) as ledger:
        yield ledger


@contextmanager
def fabric_network(
    folder: Path, description: Description = TWO_ORGANISATIONS
) -> Iterator[ThrowawayNetwork]:
    """No process outlives the block, even if this one is killed. The files stay."""
    layout = Layout(folder.absolute())
    with layout.locked(), mortal_group() as group:
        if not layout.plan.exists():
            shutil.rmtree(layout.nodes, ignore_errors=True)
            plan = Plan.draw(description, SHARED_HOST)
            generate_fabric(plan, layout, SHARED_HOST)
            plan.save(layout.plan)
        network = ThrowawayNetwork(folder, group)
        # Those of a run that was killed a moment ago may still be dying.
        network.processes.stop(network.processes.running(), kill=True)
        try:
            # It brings this pocl's contracts to a folder that an earlier one left.
            network.upgrade_chaincode()
            yield network
        finally:
            network.processes.stop(network.nodes)
