"""Motions: the changes that take a majority of governors."""

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from pocl_chaincode.calls import Apply, Call, Support, Withdraw
from pocl_chaincode.encoding import digest
from pocl_chaincode.members import admit, check_newcomer, check_organisation, remove
from pocl_chaincode.money import credit
from pocl_chaincode.phases import set_deadline
from pocl_chaincode.records import (
    Admit,
    Change,
    Issue,
    Member,
    Motion,
    Remove,
    SetAttributes,
    SetRecovery,
    SetSettings,
    Settings,
)
from pocl_chaincode.rounds import amend_round
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import APPLICATIONS, HEAD, MEMBER, MOTION, NETWORK
from pocl_chaincode.words import Value, Why


class Standing(NamedTuple):
    """Where a motion stands after a vote."""

    motion: str
    why: Why
    values: dict[str, Value]


def motion_id(change: Change, repeat: int = 0) -> str:
    return digest("motion", change, *[repeat] * bool(repeat))[:32]


def find_repeat(state: State, change: Change) -> int:
    """Which motion for a change is open, or would be the next."""
    for repeat in itertools.count():
        motion = state.get(MOTION, motion_id(change, repeat))
        if motion is None or motion.status == "open":
            break
    return repeat


def apply(state: State, call: Call, application: Apply) -> str:
    """Put a newcomer before the governors, and answer with the motion's id.

    Each application is a row of its own, so no number of them crowds another out.
    """
    member = Member(
        call.sender, application.role, call.key, application.organisation, application.attributes
    )
    check_newcomer(state, member)
    change = Admit(member)
    repeat = find_repeat(state, change)
    if state.get(MOTION, motion_id(change, repeat)) is None:
        save_motion(state, Motion(change, repeat=repeat, proposer=call.sender, opened=state.time))
    return motion_id(change, repeat)


def support(state: State, sender: Member, call: Support) -> Standing:
    """Count a governor for or against a motion, and make its change once a majority is for it."""
    id = motion_id(call.change, call.repeat)
    motion = state.get(MOTION, id) or _propose(state, sender, call)
    _check_open(id, motion)
    supporters, opponents = (
        {*names} - {sender.name} for names in (motion.supporters, motion.opponents)
    )
    (supporters if call.agree else opponents).add(sender.name)
    motion = replace(
        motion, supporters=tuple(sorted(supporters)), opponents=tuple(sorted(opponents))
    )
    # A replaced governor's vote stays on record, and no longer counts.
    governors = set(state.need(NETWORK).governors.values())
    approvals, needed = len(supporters & governors), len(governors) // 2 + 1
    if call.agree:
        # Trying the change out refuses a hopeless one to its first supporter, not its last.
        _make(state, call.change)
        if approvals >= needed:
            _decide(state, motion, "passed")
            return Standing(id, Why.PASSED, {})
        state.discard()
    if len(governors - opponents) < needed:
        _decide(state, motion, "rejected")
        return Standing(id, Why.REJECTED, {})
    save_motion(state, motion)
    return Standing(id, Why.PENDING, {"approvals": approvals, "needed": needed})


def withdraw(state: State, sender: Member, call: Withdraw) -> None:
    """Take back a motion that the sender proposed."""
    motion = state.need(MOTION, call.motion)
    _check_open(call.motion, motion)
    if motion.proposer != sender.name:
        raise Refused(Why.NOT_PROPOSER, proposer=motion.proposer, motion=call.motion)
    _decide(state, motion, "withdrawn")


def save_motion(state: State, motion: Motion) -> None:
    """While a motion would admit someone, no wallet can take the name."""
    id = motion_id(motion.change, motion.repeat)
    if isinstance(motion.change, Admit):
        name = motion.change.member.name
        if more := (motion.status == "open") - (state.get(MOTION, id) is not None):
            state.put(APPLICATIONS, name, (state.get(APPLICATIONS, name) or 0) + more)
    state.put(MOTION, id, motion)


def change_settings(settings: Settings, changes: Mapping[str, object]) -> Settings:
    values = msgspec.to_builtins(settings)
    for name, value in changes.items():
        group, _, last = name.rpartition(".")
        place = values.get(group) if group else values
        if not isinstance(place, dict) or isinstance(place.get(last, {}), dict):
            raise Refused(Why.NO_SETTING, name=name, names=tuple(_list_settings(Settings)))
        place[last] = value
        try:
            settings = msgspec.convert(values, Settings)
        except msgspec.ValidationError:
            raise _refuse_value(name) from None
    return settings


def _list_settings(kind: type[msgspec.Struct], prefix: str = "") -> dict[str, Any]:
    """The type of each setting, by its dotted name."""
    found: dict[str, Any] = {}
    for field in msgspec.structs.fields(kind):
        if isinstance(field.default, msgspec.Struct):
            found |= _list_settings(field.type, f"{field.name}.")
        else:
            found[prefix + field.name] = msgspec.inspect.type_info(field.type)
    return found


def _refuse_value(name: str) -> Refused:
    """The library's own message may differ between versions, so it cannot go on the ledger."""
    kind = _list_settings(Settings)[name]
    if isinstance(kind, msgspec.inspect.LiteralType):
        return Refused(Why.SETTING_CHOICE, name=name, choices=tuple(sorted(map(str, kind.values))))
    number = type(kind.ge).__name__
    return Refused(Why.SETTING_RANGE, name=name, type=number, least=kind.ge, most=kind.le)


def _propose(state: State, sender: Member, call: Support) -> Motion:
    if not call.agree or call.repeat != find_repeat(state, call.change):
        raise Refused(Why.NO_MOTION)
    # Left open, such a motion would need one vote less to undo a later change.
    if _is_so(state, call.change):
        raise Refused(Why.NO_CHANGE)
    return Motion(call.change, repeat=call.repeat, proposer=sender.name, opened=state.time)


def _is_so(state: State, change: Change) -> bool:
    network = state.need(NETWORK)
    match change:
        case SetAttributes(name, attributes):
            return state.need(MEMBER, name).attributes == attributes
        case SetSettings(changes):
            return change_settings(network.settings, changes) == network.settings
        case SetRecovery(organisation, key):
            return network.recovery.get(organisation) == key
    return False


def _check_open(id: str, motion: Motion) -> None:
    if motion.status != "open":
        raise Refused(Why.DECIDED, motion=id, status=motion.status)


def _decide(
    state: State, motion: Motion, status: Literal["passed", "rejected", "withdrawn"]
) -> None:
    save_motion(state, replace(motion, status=status, decided=state.time))


def _make(state: State, change: Change) -> None:
    network = state.need(NETWORK)
    match change:
        case Admit(member):
            admit(state, member)
        case Remove(name, with_organisation):
            remove(state, state.need(MEMBER, name), with_organisation=with_organisation)
        case SetAttributes(name, attributes):
            state.put(MEMBER, name, replace(state.need(MEMBER, name), attributes=attributes))
        case SetSettings(changes):
            settings = change_settings(network.settings, changes)
            state.put(NETWORK, "", replace(network, settings=settings))
            if settings.deadlines != network.settings.deadlines:
                amend_round(state, partial(set_deadline, state))
        case Issue(name, amount):
            credit(state, {state.need(MEMBER, name).name: amount})
            head = state.need(HEAD)
            state.put(HEAD, "", replace(head, granted=head.granted + amount))
        case SetRecovery(organisation, key):
            check_organisation(state, organisation)
            recovery = {**network.recovery, organisation: key}
            state.put(NETWORK, "", replace(network, recovery=recovery))
