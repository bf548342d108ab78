"""The one interface to a ledger: send calls, read state, follow events, walk batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self, TypeVar

import tenacity

from pocl_chaincode.calls import (
    MAX_BATCH_BYTES,
    MAX_BATCH_CALLS,
    Batch,
    Invalid,
    Transfer,
    call_id,
    read_call,
)
from pocl_chaincode.encoding import Record
from pocl_chaincode.functions import MORE, Query
from pocl_chaincode.records import Outcome
from pocl_chaincode.tables import Table
from pocl_chaincode.words import Why
from pocl_ledger.errors import CallRefused, Conflict, NotFound, Unavailable

T = TypeVar("T")

LedgerKind = Literal["embedded", "fabric"]


class Event(Record, frozen=True):
    """What one transaction did."""

    checkpoint: str
    """Opaque. Pass it as `after` to go on from here."""
    outcomes: tuple[Outcome, ...]


class Entry(Record, frozen=True):
    """A transaction that took effect, with all that is needed to replay it."""

    checkpoint: str
    batch: Batch
    outcomes: tuple[Outcome, ...]


class Ledger(ABC):
    """A ledger that threads may share. A read sees every call that `send` has returned for."""

    @abstractmethod
    def commit(self, calls: Sequence[bytes]) -> list[Outcome]:
        """Make one attempt to run signed calls as one transaction."""

    @abstractmethod
    def read_page(self, query: Query) -> dict[str, bytes]:
        """As `functions.read_page`, from one moment's state."""

    @abstractmethod
    def checkpoint(self) -> str:
        """Now: every later transaction shows in `events` after it. "" is the very start."""

    @abstractmethod
    def events(self, after: str, timeout: float) -> list[Event]:
        """The next events, in order, as soon as there is one. Empty after `timeout` seconds."""

    @abstractmethod
    def walk(self, after: str = "") -> Iterator[Entry]:
        """Every transaction that took effect, in order, up to now."""

    @abstractmethod
    def close(self) -> None:
        """Release files, connections and threads."""

    def kind(self) -> LedgerKind:
        """What keeps the ledger, however it is reached."""
        return "embedded"

    def blocks(self, start: int = 0) -> Iterator[Any]:
        """On Fabric, a peer's blocks up to now, as it stores them."""
        raise NotFound("this network runs on the embedded ledger, which has no Fabric blocks")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, calls: Sequence[bytes]) -> list[Outcome]:
        """Run calls in as few transactions as can be, transfers apart from the rest and last."""
        outcomes: dict[int, Outcome] = {}
        rest: list[int] = []
        transfers: list[int] = []
        for place, signed in enumerate(calls):
            try:
                is_transfer = isinstance(read_call(signed).body, Transfer)
            except Invalid as error:
                outcomes[place] = turn_away(signed, error)
            else:
                (transfers if is_transfer else rest).append(place)
        for places in (*_packed(rest, calls), *_packed(transfers, calls)):
            results = _despite_conflicts(self.commit, [calls[place] for place in places])
            outcomes.update(zip(places, results, strict=True))
        return [outcomes[place] for place in range(len(calls))]

    def require(self, *calls: bytes) -> list[Outcome]:
        """Send calls that must all be accepted."""
        outcomes = self.send(calls)
        for outcome in outcomes:
            if not outcome.accepted:
                raise CallRefused(outcome)
        return outcomes

    def read(self, keys: Sequence[str] = (), prefixes: Sequence[str] = ()) -> dict[str, bytes]:
        """Those keys that exist, and all that start with a prefix.

        They are from one moment's state if they fit in a page.
        """
        first, *others = self.read_pages(keys, prefixes)
        for page in others:
            first.update(page)
        return first

    def read_pages(
        self, keys: Sequence[str] = (), prefixes: Sequence[str] = ()
    ) -> Iterator[dict[str, bytes]]:
        after = ""
        while True:
            page = self.read_page(Query(tuple(keys), tuple(prefixes), after))
            more = page.pop(MORE, None)
            yield page
            if not more:
                return
            if (last := max(page, default="")) <= after:
                raise Unavailable("the ledger's pages do not come to an end")
            after = last

    def get(self, table: Table[T], row: str | int = "") -> T | None:
        return table.pick(self.read([table.key(row)]), row)

    def need(self, table: Table[T], row: str | int = "") -> T:
        value = self.get(table, row)
        if value is None:
            raise NotFound(f"the ledger has no {table.name} {row}".strip())
        return value

    def get_many(self, table: Table[T], rows: Iterable[str | int]) -> dict[str, T]:
        """Those of the rows that exist, in one read."""
        return table.rows(self.read([table.key(row) for row in rows]))

    def rows(self, table: Table[T], prefix: str = "") -> dict[str, T]:
        return table.rows(self.read(prefixes=[table.key(prefix)]))

    def fetch(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read as the contracts do, so that `State(ledger.fetch)` can try them out."""
        values = self.read(keys)
        return [values.get(key) for key in keys]


def turn_away(signed: bytes, error: Invalid) -> Outcome:
    """For a call that never reaches the ledger, and so may be told what the decoder said."""
    if error.why == Why.MALFORMED:
        error = Invalid(Why.TEXT, text=f"{error}: {str(error.__cause__)[:300]}")
    return Outcome.invalid(call_id(signed), error)


_despite_conflicts = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(Conflict),
    wait=tenacity.wait_random_exponential(multiplier=0.01, max=0.5),
    stop=tenacity.stop_after_delay(60),
    reraise=True,
)


def _packed(places: list[int], calls: Sequence[bytes]) -> Iterator[list[int]]:
    pack: list[int] = []
    size = 0
    for place in places:
        if len(pack) == MAX_BATCH_CALLS or size + len(calls[place]) > MAX_BATCH_BYTES:
            yield pack
            pack, size = [], 0
        pack.append(place)
        size += len(calls[place])
    if pack:
        yield pack
