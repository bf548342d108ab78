"""What waits for the governors, and what they have decided."""

import msgspec

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.page import Form, Page, button
from pocl_admin.dashboard.pages.members import role
from pocl_admin.report import cells
from pocl_admin.report.cells import Value
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Facts, Part, Row, Table
from pocl_chaincode.records import (
    Admit,
    Change,
    Issue,
    Remove,
    SetAttributes,
    SetRecovery,
    Settings,
)
from pocl_chaincode.tables import DIRECTORY, MEMBER, NETWORK
from pocl_chaincode.words import show_money
from pocl_ledger.members import read_motions


def governance(context: DashboardContext) -> Page:
    network, motions = context.ledger.need(NETWORK), read_motions(context.ledger)
    own, needed = context.admin.governor.name, len(network.governors) // 2 + 1

    def motion_row(id: str) -> Row:
        motion = motions[id]
        votes = [
            *[button("Approve", "vote", "primary", motion=id, agree="yes")]
            * (own not in motion.supporters),
            *[button("Reject", "vote", motion=id, agree="no")] * (own not in motion.opponents),
            *[button("Withdraw", "withdraw", motion=id)] * (own == motion.proposer),
        ]
        return [
            describe_change(motion.change),
            cells.several(
                [f"{len(motion.supporters)} of {needed}", *map(cells.member, motion.supporters)]
            ),
            cells.members(motion.opponents),
            cells.several(votes),
        ]

    directory = context.ledger.need(DIRECTORY)
    names = [*network.governors.values(), *directory.aggregators, *in_order(directory.miners)]
    members = context.ledger.get_many(MEMBER, names)
    settings = _list_settings(network.settings)
    parts: list[Part | Form] = [
        Table.of(
            "proposals",
            "Proposals",
            ["change", "approvals", "against", "your vote"],
            motions,
            motion_row,
            empty="No proposal waits for a vote.",
            note=f"A change takes {needed} of the {len(network.governors)} governors.",
            look="cards",
        ),
        Facts("settings", "Settings", settings, look="half"),
        Form("propose.html", {"settings": list(settings)}),
        Table.of(
            "members",
            "Governors, aggregators and miners",
            ["member", "role", "organisation", "attributes"],
            (members[name] for name in names),
            lambda m: [cells.member(m.name), role(m), m.organisation, cells.pairs(m.attributes)],
        ),
        Table.of(
            "decided",
            "Decided proposals",
            ["change", "outcome", "for", "against", "when"],
            reversed(read_motions(context.ledger, decided=True).values()),
            lambda motion: [
                describe_change(motion.change),
                cells.badge(motion.status, "good" if motion.status == "passed" else "plain"),
                cells.members(motion.supporters),
                cells.members(motion.opponents),
                cells.moment(motion.decided or 0),
            ],
            empty="None yet.",
            look="cards",
        ),
    ]
    return Page("Governance", "Governance", parts, [f"You vote as {own}"])


def describe_change(change: Change) -> str:
    match change:
        case Admit(member):
            home = f" of {member.organisation}" if member.organisation else ""
            about = f" ({cells.pairs(member.attributes)})" if member.attributes else ""
            return f"Admit {member.name} as {member.role}{home}, with the key {member.key}{about}"
        case Remove(name, with_organisation):
            return f"Remove {name}{', and its organisation' * with_organisation}"
        case SetRecovery(organisation, key):
            return f"Let the key {key} replace the governor of {organisation} without a vote"
        case SetAttributes(name, attributes):
            return f"Set the attributes of {name} to {cells.pairs(attributes) or 'none'}"
        case Issue(name, amount):
            return f"Issue {show_money(amount)} to {name}"
    values = (f"{key} to {_show(key, value)}" for key, value in change.changes.items())
    return f"Set {', '.join(values)}"


def _list_settings(settings: Settings) -> dict[str, Value]:
    values = msgspec.to_builtins(settings)
    deadlines = {f"deadlines.{phase}": value for phase, value in values.pop("deadlines").items()}
    return {name: _show(name, value) for name, value in (values | deadlines).items()}


def _show(name: str, value: object) -> str:
    if name == "reward_rate" and isinstance(value, int):
        return show_money(value)
    if name.startswith("deadlines.") and isinstance(value, int | float):
        return f"{value:.10g} s"
    return str(value)
