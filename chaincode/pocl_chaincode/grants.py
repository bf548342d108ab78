"""Who needs which artifact. A right follows from a role in a task or in an open contest.

A task's artifacts outlast it, so their readers are noted in a `Grant`. Whoever names one has
receipts for it, and so gains nothing that it did not hold, and no grant ever loses a reader.
"""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from pocl_chaincode.ballots import assigned, committee
from pocl_chaincode.records import Contest, Grant, Member, Phase, Role
from pocl_chaincode.state import State
from pocl_chaincode.tables import GRANT


def share(state: State, artifact: str | None, requester: str, *, miners: bool) -> None:
    """Note that a task's requester needs an artifact, and perhaps its miners."""
    if artifact is not None:
        grant = state.get(GRANT, artifact) or Grant()
        readers = tuple(sorted({*grant.readers, requester}))
        state.put(GRANT, artifact, replace(grant, readers=readers, miners=grant.miners or miners))


def may_read(member: Member, grant: Grant | None, withdrawn: Collection[str]) -> bool:
    """By its role in the network, or in a task."""
    if member.removed:
        return False
    if member.role in (Role.AGGREGATOR, Role.AUDITOR):
        return True
    if grant is None:
        return False
    if member.name == grant.owner or member.name in grant.readers:
        return True
    if member.role == Role.MINER:
        return grant.miners and member.name not in withdrawn
    return grant.miners and member.role == Role.GOVERNOR


def find_needed(miner: str, contests: Iterable[Contest]) -> Iterator[str | None]:
    """What a miner needs in the phases now open: to train from, to predict on, or to judge."""
    for contest in contests:
        entries = contest.proposals
        if miner in contest.roster and contest.base and contest.step > 1:
            yield from (contest.base.weights, contest.base.previous)
        if miner in contest.candidates and contest.phase == Phase.PREDICT:
            yield from (entries[judge].records for judge in committee(contest, miner))
        if miner in contest.candidates and contest.phase == Phase.VOTE:
            for entry in (entries[candidate] for candidate in assigned(contest, miner)):
                yield entry.predictions if entry.records else entry.weights
