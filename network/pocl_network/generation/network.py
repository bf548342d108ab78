"""Write all that the nodes of a plan need."""

import shutil
import tempfile
from pathlib import Path

from pocl_ledger.files import write_file
from pocl_network.errors import NetworkError
from pocl_network.fabric.certificates import Certificates
from pocl_network.fabric.chaincode import configure_chaincode
from pocl_network.fabric.channel import genesis_block
from pocl_network.fabric.nodes import configure_orderer, configure_peer
from pocl_network.generation.founding import write_founding
from pocl_network.generation.services import configure_services
from pocl_network.spec.description import Description
from pocl_network.spec.layout import Layout, remove
from pocl_network.spec.plan import SHARED_HOST, Hosting, Plan


def generate_fabric(plan: Plan, layout: Layout, hosting: Hosting) -> None:
    # The peer copies its chaincode's package, with a key in it, into files that anyone may read.
    layout.nodes.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        certificates = Certificates(plan, Path(scratch))
        certificates.distribute(layout)
        genesis = genesis_block(plan, certificates, Path(scratch))
    for organisation in plan.organisations:
        write_file(layout.operator(organisation) / "genesis.block", genesis)
    for node in plan.all("orderer"):
        configure_orderer(node, layout.node(node.name), hosting)
    for node in plan.all("peer"):
        configure_peer(node, layout.node(node.name), hosting)
    for node in plan.all("chaincode"):
        configure_chaincode(node, plan, layout)


def generate_network(plan: Plan, layout: Layout, hosting: Hosting) -> None:
    """What an earlier attempt left is removed. The folders stay, since they may be volumes."""
    layout.nodes.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in list(layout.nodes.glob("*/*")):
        remove(path)
    layout.trusted.unlink(missing_ok=True)
    if plan.description.ledger == "fabric":
        generate_fabric(plan, layout, hosting)
    write_founding(plan, layout)
    configure_services(plan, layout)


def hand_out(description: Description, folder: Path) -> list[Path]:
    """Make a network whose organisations run apart: a home for each, with only its own keys."""
    if description.ledger != "fabric":
        raise NetworkError("the embedded ledger is one file, so hosts cannot share it: use Fabric")
    if folder.exists() and any(folder.iterdir()):
        raise NetworkError(f"{folder} is not empty: name a new folder")
    plan = Plan.draw(description, SHARED_HOST)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        whole = Layout(Path(scratch))
        generate_network(plan, whole, SHARED_HOST)
        for name in plan.organisations:
            part = Layout.in_home(folder / name)
            part.root.parent.mkdir(mode=0o700)
            part.nodes.mkdir(mode=0o700, parents=True)
            nodes = (whole.node(node.name) for node in plan.nodes if node.organisation == name)
            for source in (*nodes, whole.operator(name), whole.home_files(name)):
                source.rename(part.node(source.name))
            for file in filter(Path.is_file, whole.root.iterdir()):
                shutil.copy(file, part.root)
            plan.save(part.plan)
    return [folder / name for name in plan.organisations]
