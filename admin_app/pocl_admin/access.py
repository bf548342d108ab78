"""Who may read and store what. The same rules hold on loopback as off it."""

import threading
from collections.abc import Collection

from cachetools import LRUCache, TTLCache

from pocl_admin.watch import Watch
from pocl_chaincode.grants import find_needed, may_read
from pocl_chaincode.records import Member, Role
from pocl_chaincode.tables import GRANT, INCOME, MEMBER, OUTCOME, SPENDING
from pocl_ledger.client.credentials import Signer
from pocl_ledger.client.wire import Query
from pocl_ledger.errors import Forbidden
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundView, RoundWatcher

STALE_SECONDS = 1
"""How long a removal may go unnoticed."""

_CACHED = 200_000
_MAKERS = (Role.GOVERNOR, Role.REQUESTER, Role.AGGREGATOR, Role.MINER)


def is_insider(member: Member | None) -> bool:
    """Whether the governors have admitted it. Anyone can open a wallet."""
    return member is not None and member.role != Role.WALLET and not member.removed


class Access:
    """The checks on a request's signer, over a short memory of the ledger's members."""

    def __init__(self, ledger: Ledger, watch: Watch) -> None:
        self._ledger = ledger
        self._watch = watch
        self._lock = threading.Lock()
        self._fresh: TTLCache[str, Member] = TTLCache(_CACHED, STALE_SECONDS)
        # A name keeps its key and its role for good.
        self._ever: LRUCache[str, Member] = LRUCache(_CACHED)
        self._paid: LRUCache[str, int] = LRUCache(_CACHED)

    def members(self, names: Collection[str], *, fresh: bool = True) -> dict[str, Member]:
        """Those that exist. Unless `fresh`, only their keys and roles are sure to be right."""
        cache = self._fresh if fresh else self._ever
        with self._lock:
            found = {name: member for name in names if (member := cache.get(name))}
        if missing := [name for name in names if name not in found]:
            read = self._ledger.get_many(MEMBER, missing)
            with self._lock:
                self._fresh.update(read)
                self._ever.update(read)
            found |= read
        return found

    def find_paid(self, names: Collection[str]) -> set[str]:
        """The wallets that have ever had money. Anyone can open one, but not fill it."""
        with self._lock:
            paid = {name for name in names if name in self._paid}
        if others := [name for name in names if name not in paid]:
            incomes = {name: n for name, n in self._ledger.get_many(INCOME, others).items() if n}
            with self._lock:
                self._paid.update(incomes)
            paid.update(incomes)
        return paid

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
        def is_allowed(view: RoundView | None) -> bool:
            if digest in find_needed(member.name, view.open_contests if view else ()):
                return True
            withdrawn = view.round.withdrawn if view else ()
            return may_read(member, self._ledger.get(GRANT, digest), withdrawn)

        # A member can be a moment ahead of the watch.
        if not (
            is_allowed(self._watch.now().view) or is_allowed(RoundWatcher(self._ledger).look())
        ):
            raise Forbidden(f"{member.name} has no need of artifact {digest}, so may not read it")

    def check_upload(self, member: Member | None) -> Member:
        if member is None or member.removed or member.role not in _MAKERS:
            raise Forbidden("only governors, requesters, aggregators and miners store artifacts")
        return member


def _not_admitted(signer: Signer) -> str:
    return (
        f"only members whom the governors have admitted may do this, and {signer.name} is not one:"
        " apply with `pocl member`"
    )
