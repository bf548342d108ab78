"""Write all that the Fabric nodes of a plan need."""

import tempfile
from pathlib import Path

from pocl_ledger.files import write_file
from pocl_network.certificates import Certificates
from pocl_network.chaincode import configure_chaincode
from pocl_network.channel import genesis_block
from pocl_network.layout import Layout
from pocl_network.nodes import configure_orderer, configure_peer
from pocl_network.plan import Plan


def generate(plan: Plan, layout: Layout) -> None:
    # The peer copies its chaincode's package, with a key in it, into files that anyone may read.
    layout.nodes.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        certificates = Certificates(plan, Path(scratch))
        certificates.deal(layout)
        genesis = genesis_block(plan, certificates, Path(scratch))
    for organisation in plan.organisations:
        write_file(layout.operator(organisation) / "genesis.block", genesis)
    for node in plan.all("orderer"):
        configure_orderer(node, layout.node(node.name))
    for node in plan.all("peer"):
        configure_peer(node, layout.node(node.name), container=plan.containers)
    for node in plan.all("chaincode"):
        configure_chaincode(node, plan, layout)
