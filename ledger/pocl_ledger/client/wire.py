"""What an admin app and its clients say to each other, as JSON."""

from typing import Annotated, Final, Literal

from msgspec import Meta

from pocl_chaincode.calls import MAX_BATCH_CALLS
from pocl_chaincode.encoding import Name, Record
from pocl_chaincode.records import Outcome
from pocl_ledger.ledger import Entry, Event, LedgerKind

MAX_REQUEST_BYTES = 12 << 20
"""A full batch of calls, in base64."""
MAX_KEYS = 100_000
MAX_PREFIXES = 100
MAX_VALUES = 2 * MAX_KEYS
"""In the JSON of a request. A list's own limit is checked only once all of it is in memory."""
MAX_WAIT_SECONDS = 30

KEYLESS: Final = "keyless"
"""An admin app's health when its governor was replaced, and it lacks the successor's key."""

ORGANISATION = "Pocl-Organisation"
"""The header in which an admin app says whose it is."""
WARRANT = "Pocl-Warrant"
"""A member's leave for one organisation to fetch one artifact from the others."""
BETWEEN_ADMINS = "Pocl-Between-Admins"
"""Marks a request that must not be passed on again."""
STORED_FOR = "Pocl-Stored-For"
"""The member whose upload one admin app passes on to another."""

StateKey = Annotated[str, Meta(min_length=1, max_length=300, pattern=r"^[!-~]+$(?!\n)")]
Prefix = Annotated[str, Meta(max_length=300, pattern=r"^[!-~]*$(?!\n)")]
Wait = Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)]


class Problem(Record, frozen=True, omit_defaults=True):
    error: str
    outcomes: tuple[Outcome, ...] = ()
    """When every call was busy, or every one invalid."""


class Health(Record, frozen=True):
    status: Literal["ok", "keyless"]
    network: Name
    organisation: Name
    ledger: LedgerKind


class Calls(Record, frozen=True):
    calls: Annotated[tuple[bytes, ...], Meta(max_length=MAX_BATCH_CALLS)]


class Outcomes(Record, frozen=True):
    outcomes: tuple[Outcome, ...]


class Query(Record, frozen=True):
    keys: Annotated[tuple[StateKey, ...], Meta(max_length=MAX_KEYS)] = ()
    prefixes: Annotated[tuple[Prefix, ...], Meta(max_length=MAX_PREFIXES)] = ()
    after: Prefix | None = None
    """With it, the answer is one page: from after this key, and with `more` unless the last."""


class After(Record, frozen=True):
    after: Annotated[str, Meta(max_length=64)] = ""


class Poll(After, frozen=True):
    timeout: Wait = 0


class Start(Record, frozen=True):
    start: Annotated[int, Meta(ge=0, le=10**15)] = 0


class Checkpoint(Record, frozen=True):
    checkpoint: str


class Turn(Record, frozen=True):
    mark: str
    """Changes when the round, the next task, or what the round awaits of the caller does."""


class Events(Record, frozen=True):
    events: list[Event]


class Entries(Record, frozen=True):
    entries: list[Entry]
    more: bool


class FabricBlocks(Record, frozen=True):
    blocks: list[bytes]
    more: bool


class Stored(Record, frozen=True):
    holders: tuple[Name, ...]
    """The organisations known to hold the artifact."""
    receipts: dict[Name, bytes]
    """Their signatures, for a call that names it."""
