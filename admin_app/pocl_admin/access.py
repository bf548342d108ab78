"""Who may read and store what. The same rules hold on loopback as off it."""

import threading
from collections.abc import Collection

from cachetools import LRUCache, TTLCache

from pocl_chaincode.grants import may_read
from pocl_chaincode.records import Head, Member, Role
from pocl_chaincode.tables import GRANT, HEAD, INCOME, MEMBER, OUTCOME, ROUND, SPENDING
from pocl_ledger.errors import Forbidden
from pocl_ledger.http.credentials import Signer
from pocl_ledger.http.wire import Query
from pocl_ledger.ledger import Ledger

STALE_SECONDS = 1
"""How long a removal may go unnoticed."""

_CACHED = 200_000
_KEEPERS = (Role.GOVERNOR, Role.REQUESTER, Role.AGGREGATOR)


def is_insider(member: Member | None) -> bool:
    """Whether the governors have admitted it. Anyone can open a wallet."""
    return member is not None and member.role != Role.WALLET and not member.removed


class Access:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._fresh: TTLCache[str, Member] = TTLCache(_CACHED, STALE_SECONDS)
        # A name keeps its key and its role for good.
        self._ever: LRUCache[str, Member] = LRUCache(_CACHED)
        self._withdrawn: tuple[int, tuple[str, ...]] = 0, ()

    def members(self, names: Collection[str], *, fresh: bool = True) -> dict[str, Member]:
        """Those that exist. Unless `fresh`, only their keys and roles are sure to be right."""
        cache = self._fresh if fresh else self._ever
        with self._lock:
            found = {name: member for name in names if (member := cache.get(name))}
        if missing := [MEMBER.key(name) for name in names if name not in found]:
            read = MEMBER.rows(self._ledger.read(missing))
            with self._lock:
                self._fresh.update(read)
                self._ever.update(read)
            found |= read
        return found

    def is_known(self, signer: Signer) -> bool:
        """Whether it has been seen to be an insider. This never waits for the ledger."""
        with self._lock:
            member = self._ever.get(signer.name)
        return member is not None and member.key == signer.key and is_insider(member)

    def member(self, signer: Signer) -> Member | None:
        """None if the name is nobody's yet."""
        member = self.members([signer.name]).get(signer.name)
        if member and member.key != signer.key:
            raise Forbidden(f"this is not the key of {signer.name}: the name is another's")
        return member

    def insider(self, signer: Signer) -> Member:
        member = self.member(signer)
        if member is None or not is_insider(member):
            raise Forbidden(_not_admitted(signer))
        return member

    def check_query(self, signer: Signer, query: Query) -> None:
        """An outsider reads its own wallet, and the outcome of a call whose id it knows."""
        if not is_insider(self.member(signer)):
            own = {table.key(signer.name) for table in (MEMBER, INCOME, SPENDING)}
            if query.prefixes or not all(
                key in own or key.startswith(OUTCOME.key()) for key in query.keys
            ):
                raise Forbidden(_not_admitted(signer))

    def check_download(self, member: Member, digest: str) -> None:
        values = self._ledger.read([GRANT.key(digest), HEAD.key()])
        block = (HEAD.pick(values) or Head()).block
        known, withdrawn = self._withdrawn
        if block != known:
            withdrawn = self._ledger.need(ROUND, block).withdrawn
            self._withdrawn = block, withdrawn
        if not may_read(member, GRANT.pick(values, digest), withdrawn):
            raise Forbidden(f"{member.name} has no need of artifact {digest}, so may not read it")

    def check_upload(self, member: Member, lasting: bool) -> None:
        if not (member.role in _KEEPERS or (member.role == Role.MINER and not lasting)):
            kind = "lasting artifacts" if lasting else "artifacts"
            raise Forbidden(f"{member.name} has the role of {member.role}, which stores no {kind}")


def _not_admitted(signer: Signer) -> str:
    return (
        f"only members whom the governors have admitted may do this, and {signer.name} is not one:"
        " apply with `pocl member`"
    )
