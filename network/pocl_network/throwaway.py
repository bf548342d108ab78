"""A Fabric network of real processes that lives as long as a `with` block."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pocl_ledger.fabric.ledger import FabricLedger
from pocl_network.description import Description
from pocl_network.fabric import FabricNetwork
from pocl_network.generation import generate_fabric
from pocl_network.layout import Layout
from pocl_network.plan import Plan
from pocl_network.processes import Processes, mortal_group

TWO_ORGANISATIONS = Description(miners=0, aggregators=0, port=0)


@contextmanager
def fabric_ledger(folder: Path) -> Iterator[FabricLedger]:
    """The ledger as `org1` sees it. On a folder that was used before, it goes on from there."""
    with fabric_network(folder) as network, network.ledger("org1", patience=30) as ledger:
        yield ledger


@contextmanager
def fabric_network(
    folder: Path, description: Description = TWO_ORGANISATIONS
) -> Iterator[FabricNetwork]:
    """No process outlives the block, even if this one is killed. The files stay."""
    layout = Layout(folder.absolute())
    with layout.locked(), mortal_group() as group:
        if not layout.plan.exists():
            shutil.rmtree(layout.nodes, ignore_errors=True)
            plan = Plan.draw(description)
            generate_fabric(plan, layout)
            plan.save(layout.plan)
        processes = Processes(layout.root, group)
        # Those of a run that was killed a moment ago may still be dying.
        processes.stop(processes.running(), kill=True)
        network = FabricNetwork(layout, processes)
        try:
            # It brings this pocl's contracts to a folder that an earlier one left.
            network.upgrade()
            yield network
        finally:
            processes.stop(network.names)
