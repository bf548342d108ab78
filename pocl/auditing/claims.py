"""The state that a ledger claims, held against the one that its batches give."""

from collections.abc import Mapping
from hashlib import sha256

from pocl.auditing.findings import Fault
from pocl_chaincode import tables
from pocl_chaincode.tables import HEAD, Table
from pocl_ledger.embedded import FORMER
from pocl_ledger.ledger import Ledger

BULKY = (tables.OUTCOME, tables.CHUNK, tables.PLACED)
"""On a network these are left out, since reading them would take longer than all the rest."""


class Claims:
    """It keeps a hash of each value, and so needs little memory.

    A live network moves on while its pages are read. There, each value must be right at some moment
    after the one at which the reading began, which the head marks. A folder's must be at the end.
    """

    def __init__(self, ledger: Ledger, *, live: bool) -> None:
        every = (value for value in vars(tables).values() if isinstance(value, Table))
        self._prefixes = tuple(t.key() for t in every if t not in BULKY) if live else ("",)
        self._ledger = ledger
        self._start = ledger.read([HEAD.key()]).get(HEAD.key()) if live else None
        self._has_started = False
        self._hashes = {
            key: sha256(value).digest()
            for page in ledger.read_pages(prefixes=self._prefixes)
            for key, value in page.items()
            if not key.startswith(FORMER)
        }
        self._differing = set(self._hashes)

    def follow(self, writes: Mapping[str, bytes]) -> None:
        for key, value in writes.items():
            if not key.startswith(self._prefixes):
                continue
            if self._hashes.get(key) == sha256(value).digest():
                self._differing.discard(key)
            elif not self._has_started:
                self._differing.add(key)
        if self._start and writes.get(HEAD.key()) == self._start:
            self._has_started = True

    def check(self, state: Mapping[str, bytes]) -> None:
        if self._differing:
            key = min(self._differing)
            claimed, found = (
                values.get(key, b"nothing")[:120].decode(errors="replace")
                for values in (self._ledger.read([key]), state)
            )
            raise Fault(
                f"the state does not follow from the batches: {key} is {claimed}, and not {found}"
            )
