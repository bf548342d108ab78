"""The key-value state as one batch sees it: typed, read in bulk, with its own writes on top."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pocl_chaincode.encoding import encode
from pocl_chaincode.tables import Table
from pocl_chaincode.words import Reason, Why

T = TypeVar("T")

Fetch = Callable[[Sequence[str]], Sequence[bytes | None]]
"""Look keys up in the state as it was before the batch."""


class Refused(Reason):
    """The call is turned down for good."""


class Busy(Reason):
    """The call cannot be taken now, and may be sent again later."""


class State:
    """A call's writes count once it is kept, so a refused call changes nothing."""

    def __init__(self, fetch: Fetch, time: int = 0, relay: str = "") -> None:
        self.time = time
        self.relay = relay
        self._fetch = fetch
        self._stored: dict[str, bytes | None] = {}
        self._decoded: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._pending: dict[str, Any] = {}

    def prefetch(self, keys: Iterable[str]) -> None:
        """Read keys in one request. On Fabric each request is a round trip to the peer."""
        missing = [key for key in dict.fromkeys(keys) if key not in self._stored]
        if missing:
            self._stored.update(zip(missing, self._fetch(missing), strict=True))

    def get(self, table: Table[T], row: str | int = "") -> T | None:
        key = table.key(row)
        value: T | None
        if key in self._pending:
            value = self._pending[key]
        elif key in self._decoded:
            value = self._decoded[key]
        else:
            if key not in self._stored:
                self.prefetch((key,))
            stored = self._stored[key]
            value = self._decoded[key] = None if stored is None else table.decode(stored)
        return value

    def need(self, table: Table[T], row: str | int = "") -> T:
        value = self.get(table, row)
        if value is None:
            raise Refused(Why.NO_RECORD, table=table.name, row=row)
        return value

    def get_many(self, table: Table[T], rows: Sequence[str]) -> dict[str, T]:
        """The rows that exist."""
        self.prefetch(map(table.key, rows))
        return {row: value for row in rows if (value := self.get(table, row)) is not None}

    def put(self, table: Table[T], row: str | int, value: T) -> None:
        self._pending[table.key(row)] = value

    def keep(self) -> None:
        self._decoded.update(self._pending)
        self._changed.update(self._pending)
        self._pending.clear()

    def discard(self) -> None:
        self._pending.clear()

    def writes(self) -> dict[str, bytes]:
        """Everything kept, in the order of the keys. No key is ever deleted."""
        return {key: encode(self._decoded[key]) for key in sorted(self._changed)}
