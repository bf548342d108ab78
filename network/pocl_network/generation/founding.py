"""A new network's members: their keys, and the call that founds it."""

import math
from collections.abc import Callable, Iterator

from pocl_chaincode.calls import Found
from pocl_chaincode.encoding import MONEY, Attributes
from pocl_chaincode.records import Deadlines, Role, Settings
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.fabric.ledger import FabricLedger
from pocl_ledger.files import write_file
from pocl_ledger.identity import Identity
from pocl_network.fabric.deployment import wait_for
from pocl_network.spec.description import REQUESTER, Description
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import Plan

FUNDS = 1_000_000 * MONEY
RECOVERY = "recovery"
"""The folder of a home that holds its organisations' recovery keys, until they are moved."""


def governor(organisation: str) -> str:
    return f"{organisation}-governor"


def auditor(organisation: str) -> str:
    return f"{organisation}-auditor"


def write_founding(plan: Plan, layout: Layout) -> None:
    identities, members = [], []
    for name, role, organisation, attributes in _members(plan):
        identity = Identity(plan.network, name)
        key = f"{name}.key"
        identity.save(layout.home_files(organisation) / "keys" / key)
        if role == Role.GOVERNOR:
            identity.save(layout.node(plan.one("admin", organisation).name) / key)
        elif role in (Role.MINER, Role.AGGREGATOR):
            identity.save(layout.node(name) / key)
        identities.append(identity)
        members.append(identity.member(role, organisation, attributes))
    balances = dict.fromkeys(plan.description.wallet_names, FUNDS)
    recovery = {name: Identity(plan.network, name) for name in plan.organisations}
    for name, identity in recovery.items():
        identity.save(layout.home_files(name) / RECOVERY / f"{name}.key")
    keys = {name: identity.key for name, identity in recovery.items()}
    founding = Found(tuple(members), _settings(plan.description), balances, keys)
    write_file(layout.founding, identities[0].sign(founding))


def found_network(
    plan: Plan, layout: Layout, organisation: str, watch: Callable[[], None] = lambda: None
) -> None:
    """Sent at every start: it counts once, and has new contracts upgrade the state at once."""
    with (
        FabricLedger(layout.operator(organisation), patience=0)
        if plan.description.ledger == "fabric"
        else EmbeddedLedger(layout.embedded)
    ) as ledger:
        wait_for(ledger.require, layout.founding.read_bytes(), watch=watch)


def _members(plan: Plan) -> Iterator[tuple[str, Role, str, Attributes]]:
    description = plan.description
    for organisation in plan.organisations:
        yield governor(organisation), Role.GOVERNOR, organisation, {}
        yield auditor(organisation), Role.AUDITOR, organisation, {}
    yield REQUESTER, Role.REQUESTER, plan.organisations[0], {}
    for node, entry in zip(plan.all("miner"), description.miner_entries, strict=True):
        yield node.name, Role.MINER, node.organisation, entry.attributes
    for node in plan.all("aggregator"):
        yield node.name, Role.AGGREGATOR, node.organisation, {}
    for number, name in enumerate(description.wallet_names):
        yield name, Role.WALLET, description.in_turn(number).name, {}


def _settings(description: Description) -> Settings:
    """With as many seats as miners there would be no contest, so a small network has fewer."""
    usual = Settings().winners
    half = math.ceil(len(description.miner_entries) / 2)
    seats = min(usual, half) if half else usual
    phases = Deadlines.__struct_fields__
    deadlines = dict.fromkeys(phases, description.deadline) if description.deadline else {}
    return Settings(winners=description.winners or seats, deadlines=Deadlines(**deadlines))
