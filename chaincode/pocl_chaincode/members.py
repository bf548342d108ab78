"""Founding a network, and who is in it."""

from functools import partial

from msgspec.structs import replace

from pocl_chaincode.calls import Call, Found, Recover
from pocl_chaincode.money import credit
from pocl_chaincode.phases import remove_aggregator, remove_miner
from pocl_chaincode.records import MAX_MINERS, Directory, Head, Member, Network, Pool, Role
from pocl_chaincode.rounds import amend_round
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import APPLICATIONS, DIRECTORY, HEAD, LANE, MEMBER, NETWORK, POOL, ROUND
from pocl_chaincode.words import Why


def found(state: State, call: Call, founding: Found) -> None:
    """Write a network's first state. Its governors name its organisations."""
    if state.get(NETWORK):
        raise Refused(Why.FOUNDED)
    governors = [member for member in founding.members if member.role == Role.GOVERNOR]
    if not any((member.name, member.key) == (call.sender, call.key) for member in governors):
        raise Refused(Why.FOUNDER_NO_GOVERNOR)
    seats = {member.organisation: "" for member in governors if member.organisation}
    money = sum(founding.balances.values())
    network = Network(call.network, seats, founding.settings, money, recovery=founding.recovery)
    state.put(NETWORK, "", network)
    state.put(DIRECTORY, "", Directory())
    state.put(HEAD, "", Head())
    state.put(POOL, "", Pool())
    state.prefetch(MEMBER.key(member.name) for member in founding.members)
    for member in founding.members:
        admit(state, member)
    for organisation in founding.recovery:
        check_organisation(state, organisation)
    for name in founding.balances:
        state.need(MEMBER, name)
    credit(state, founding.balances)


def open_wallet(state: State, call: Call, _: object) -> None:
    """Give the sender's name to its key. A wallet can do nothing but hold and send money."""
    admit(state, Member(call.sender, Role.WALLET, call.key))
    if state.get(APPLICATIONS, call.sender):
        raise Refused(Why.NAME_APPLIED_FOR, name=call.sender)


def recover(state: State, call: Call, recovery: Recover) -> None:
    """Replace a governor without a vote: of two organisations, one alone is no majority."""
    if state.need(NETWORK).recovery.get(recovery.organisation) != call.key:
        raise Refused(Why.NOT_RECOVERY_KEY, organisation=recovery.organisation)
    admit(state, Member(call.sender, Role.GOVERNOR, recovery.key, recovery.organisation))


def check_organisation(state: State, organisation: str) -> None:
    known = tuple(sorted(state.need(NETWORK).governors))
    if organisation not in known:
        raise Refused(Why.NO_ORGANISATION, organisation=organisation, organisations=known)


def check_newcomer(state: State, member: Member) -> None:
    """A name stays with its key for good: rules and balances refer to it."""
    holder = state.get(MEMBER, member.name)
    if holder and not (holder.removed and (holder.key, holder.role) == (member.key, member.role)):
        raise Refused(Why.NAME_TAKEN, name=member.name)
    if member.removed:
        raise Refused(Why.ADMITTED_AS_REMOVED, name=member.name)
    if member.role == Role.GOVERNOR:
        if member.organisation is None:
            raise Refused(Why.GOVERNOR_ALONE, name=member.name)
        check_organisation(state, member.organisation)


def admit(state: State, member: Member) -> None:
    """A new governor takes the place of its organisation's last one."""
    check_newcomer(state, member)
    state.put(MEMBER, member.name, member)
    if member.role == Role.MINER:
        directory = state.need(DIRECTORY)
        if member.name not in directory.miners:
            if len(directory.miners) >= MAX_MINERS:
                raise Refused(Why.TOO_MANY_MINERS, most=MAX_MINERS)
            state.put(DIRECTORY, "", replace(directory, miners=(*directory.miners, member.name)))
    elif member.role == Role.AGGREGATOR:
        directory = state.need(DIRECTORY)
        aggregators = (*directory.aggregators, member.name)
        state.put(DIRECTORY, "", replace(directory, aggregators=aggregators))
    elif member.role == Role.GOVERNOR and member.organisation:
        network = state.need(NETWORK)
        if former := network.governors[member.organisation]:
            state.put(MEMBER, former, replace(state.need(MEMBER, former), removed=True))
        governors = {**network.governors, member.organisation: member.name}
        state.put(NETWORK, "", replace(network, governors=governors))


def remove(state: State, member: Member, *, with_organisation: bool) -> None:
    """It leaves the open round at once, so that nobody waits for it or pays it."""
    if member.removed:
        raise Refused(Why.ALREADY_REMOVED, name=member.name)
    if with_organisation:
        _remove_organisation(state, member)
    elif member.role == Role.GOVERNOR:
        raise Refused(Why.NEEDS_SUCCESSOR)
    state.put(MEMBER, member.name, replace(member, removed=True))
    if member.role == Role.AGGREGATOR:
        directory = state.need(DIRECTORY)
        aggregators = tuple(name for name in directory.aggregators if name != member.name)
        state.put(DIRECTORY, "", replace(directory, aggregators=aggregators))
        amend_round(state, partial(remove_aggregator, name=member.name))
    elif member.role == Role.MINER and (head := state.need(HEAD)).open:
        round = state.need(ROUND, head.block)
        state.put(ROUND, head.block, replace(round, removed=(*round.removed, member.name)))
        amend_round(state, partial(remove_miner, name=member.name))


def _remove_organisation(state: State, governor: Member) -> None:
    network, organisation = state.need(NETWORK), governor.organisation or ""
    if network.governors.get(organisation) != governor.name:
        raise Refused(Why.NO_GOVERNOR, name=governor.name)
    if organisation == state.relay or state.get(LANE, organisation) is not None:
        raise Refused(Why.ORGANISATION_AT_WORK, organisation=organisation)
    if len(network.governors) == 1:
        raise Refused(Why.NEEDS_SUCCESSOR)
    governors = {name: seat for name, seat in network.governors.items() if name != organisation}
    state.put(NETWORK, "", replace(network, governors=governors))
