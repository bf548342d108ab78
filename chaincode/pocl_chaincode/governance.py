"""Founding a network, joining it, and the changes that take a majority of governors."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from pocl_chaincode.calls import Apply, Call, Found, Support
from pocl_chaincode.encoding import digest
from pocl_chaincode.money import credit
from pocl_chaincode.records import (
    MAX_MINERS,
    Admit,
    Change,
    Directory,
    Head,
    Issue,
    Member,
    Motion,
    Network,
    Pool,
    Remove,
    Role,
    SetAttributes,
    SetSettings,
    Settings,
)
from pocl_chaincode.state import Busy, Refused, State
from pocl_chaincode.tables import DIRECTORY, HEAD, MEMBER, MOTIONS, NETWORK, POOL

MAX_APPLICATIONS = 200


def found(state: State, call: Call, founding: Found) -> None:
    """Write a network's first state."""
    if state.get(NETWORK):
        raise Refused("this ledger already holds a network")
    if not any(
        (member.name, member.key, member.role) == (call.sender, call.key, Role.GOVERNOR)
        for member in founding.members
    ):
        raise Refused("a network is founded by one of its own governors")
    money = sum(founding.balances.values())
    state.put(NETWORK, "", Network(call.network, {}, founding.settings, money))
    state.put(DIRECTORY, "", Directory())
    state.put(HEAD, "", Head())
    state.put(POOL, "", Pool())
    state.prefetch(MEMBER.key(member.name) for member in founding.members)
    for member in founding.members:
        _admit(state, member)
    for name in founding.balances:
        state.need(MEMBER, name)
    credit(state, founding.balances)


def open_wallet(state: State, call: Call) -> None:
    """Give the sender's name to its key. A wallet can do nothing but hold and send money."""
    _admit(state, Member(call.sender, Role.WALLET, call.key))


def apply(state: State, call: Call, application: Apply) -> str:
    """Put a newcomer before the governors, and answer with the motion's id."""
    change = Admit(
        Member(
            call.sender,
            application.role,
            call.key,
            application.organisation,
            application.attributes,
        )
    )
    _check_newcomer(state, change.member)
    motions = state.get(MOTIONS) or {}
    if len(motions) >= MAX_APPLICATIONS:
        raise Busy(f"{len(motions)} motions await the governors: apply again later")
    state.put(MOTIONS, "", {motion_id(change): Motion(change), **motions})
    return motion_id(change)


def support(state: State, sender: Member, call: Support) -> str:
    """Count a governor for or against a change, and make the change once a majority is for it."""
    motions = dict(state.get(MOTIONS) or {})
    motion = motions.pop(motion_id(call.change), Motion(call.change))
    governors = set(state.need(NETWORK).governors.values())
    supporters = governors & set(motion.supporters) - {sender.name}
    opponents = governors & set(motion.opponents) - {sender.name}
    (supporters if call.agree else opponents).add(sender.name)
    if call.agree:
        # Trying the change out refuses a hopeless one to its first supporter, not its last.
        _make(state, call.change)
    if 2 * len(supporters) > len(governors):
        note = "passed"
    else:
        state.discard()
        if 2 * len(opponents) >= len(governors):
            note = "rejected"
        else:
            note = f"pending, with {len(supporters)} of {len(governors) // 2 + 1} approvals"
            motions[motion_id(call.change)] = Motion(
                call.change, tuple(sorted(supporters)), tuple(sorted(opponents))
            )
    state.put(MOTIONS, "", motions)
    return note


def motion_id(change: Change) -> str:
    return digest("motion", change)[:32]


def change_settings(settings: Settings, changes: Mapping[str, object]) -> Settings:
    values = msgspec.to_builtins(settings)
    for name, value in changes.items():
        group, _, last = name.rpartition(".")
        place = values.get(group) if group else values
        if not isinstance(place, dict) or last not in place:
            raise Refused(f"there is no setting {name}; there are {', '.join(values)}")
        place[last] = value
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        raise Refused(f"bad setting: {error}") from None


def _make(state: State, change: Change) -> None:
    network = state.need(NETWORK)
    match change:
        case Admit(member):
            _admit(state, member)
        case Remove(name):
            _remove(state, state.need(MEMBER, name))
        case SetAttributes(name, attributes):
            state.put(MEMBER, name, replace(state.need(MEMBER, name), attributes=attributes))
        case SetSettings(changes):
            settings = change_settings(network.settings, changes)
            state.put(NETWORK, "", replace(network, settings=settings))
        case Issue(name, amount):
            credit(state, {state.need(MEMBER, name).name: amount})
            head = state.need(HEAD)
            state.put(HEAD, "", replace(head, granted=head.granted + amount))


def _check_newcomer(state: State, member: Member) -> None:
    """A name stays with its key for good: rules and balances refer to it."""
    holder = state.get(MEMBER, member.name)
    if holder and not (holder.removed and (holder.key, holder.role) == (member.key, member.role)):
        raise Refused(f"the name {member.name} is taken: choose another")
    if member.removed:
        raise Refused(f"{member.name} cannot be admitted as removed")
    if member.role == Role.GOVERNOR and member.organisation is None:
        raise Refused(f"governor {member.name} needs an organisation")


def _admit(state: State, member: Member) -> None:
    """A new governor takes the place of its organisation's last one."""
    _check_newcomer(state, member)
    state.put(MEMBER, member.name, member)
    if member.role == Role.MINER:
        directory = state.need(DIRECTORY)
        if member.name not in directory.miners:
            if len(directory.miners) >= MAX_MINERS:
                raise Refused(f"a network may have {MAX_MINERS} miners")
            state.put(DIRECTORY, "", replace(directory, miners=(*directory.miners, member.name)))
    elif member.role == Role.AGGREGATOR:
        directory = state.need(DIRECTORY)
        aggregators = (*directory.aggregators, member.name)
        state.put(DIRECTORY, "", replace(directory, aggregators=aggregators))
    elif member.role == Role.GOVERNOR and member.organisation:
        network = state.need(NETWORK)
        if former := network.governors.get(member.organisation):
            state.put(MEMBER, former, replace(state.need(MEMBER, former), removed=True))
        governors = {**network.governors, member.organisation: member.name}
        state.put(NETWORK, "", replace(network, governors=governors))


def _remove(state: State, member: Member) -> None:
    if member.removed:
        raise Refused(f"{member.name} has already been removed")
    if member.role == Role.GOVERNOR:
        raise Refused("an organisation needs a governor: admit its successor instead")
    state.put(MEMBER, member.name, replace(member, removed=True))
    directory = state.need(DIRECTORY)
    aggregators = tuple(name for name in directory.aggregators if name != member.name)
    state.put(DIRECTORY, "", replace(directory, aggregators=aggregators))
