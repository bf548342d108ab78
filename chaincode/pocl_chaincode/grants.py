"""Who needs which artifact. Admin apps serve by these records."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from pocl_chaincode.records import Grant, Member, Role
from pocl_chaincode.state import State
from pocl_chaincode.tables import GRANT


def share(
    state: State,
    artifact: str | None,
    owner: str | None,
    readers: Iterable[str] = (),
    *,
    miners: bool = False,
) -> None:
    """The first to name an artifact owns it, so naming another's hash opens nothing."""
    if artifact is not None:
        grant = state.get(GRANT, artifact) or Grant(owner)
        if grant.owner == owner:
            everyone = tuple(sorted({*grant.readers, *readers}))
            state.put(
                GRANT, artifact, replace(grant, readers=everyone, miners=grant.miners or miners)
            )


def may_read(member: Member, grant: Grant | None, withdrawn: Collection[str]) -> bool:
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
