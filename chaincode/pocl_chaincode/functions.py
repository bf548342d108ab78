"""The two functions that the chaincode offers on Fabric, as both ends of the wire know them.

`write` takes one signed call in each argument, and lists the outcomes in its one event.
`read` takes a `Query`, and answers with a page of the keys and values that it found.
"""

import heapq
from collections.abc import Callable, Iterator

import msgspec

from pocl_chaincode.encoding import Record
from pocl_chaincode.records import Outcome
from pocl_chaincode.state import Fetch

WRITE = b"write"
READ = b"read"
EVENT = "outcomes"

MAX_SKEW_MS = 10_000
PAGE_BYTES = 16 << 20
"""A peer's reply holds the answer twice, and must fit in a gRPC message."""
MORE = "more"
"""The key that marks a page as not the last. Every key of the state has a slash."""
_KEYS_AT_ONCE = 1_000

MAX_MESSAGE_BYTES = 100 << 20

REFUSED = 400
"""The status of a request that would fail again. Any other failure may pass."""


class Query(Record, frozen=True, omit_defaults=True):
    keys: tuple[str, ...]
    prefixes: tuple[str, ...]
    after: str = ""
    """The last key of the page before."""


Scan = Callable[[str, str], Iterator[tuple[str, bytes]]]
"""The rows from one key up to another, in order."""


def read_page(query: Query, fetch: Fetch, scan: Scan) -> dict[str, bytes]:
    """The first rows that a query asks for, in the order of their keys."""
    first = query.after + "\x01"
    spans = ((max(prefix, first), prefix + "\U0010ffff") for prefix in query.prefixes)
    scans = (scan(start, stop) for start, stop in spans if start < stop)
    named = _fetch_in_order(fetch, sorted(key for key in query.keys if key > query.after))
    page: dict[str, bytes] = {}
    size = 0
    for key, value in heapq.merge(named, *scans):
        size += len(key) + len(value)
        if page and size > PAGE_BYTES:
            return {**page, MORE: b"true"}
        page[key] = value
    return page


def _fetch_in_order(fetch: Fetch, keys: list[str]) -> Iterator[tuple[str, bytes]]:
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        part = keys[start : start + _KEYS_AT_ONCE]
        rows = zip(part, fetch(part), strict=True)
        yield from ((key, value) for key, value in rows if value is not None)


decode_query = msgspec.json.Decoder(Query).decode
decode_outcomes = msgspec.json.Decoder(tuple[Outcome, ...]).decode
encode_answer = msgspec.msgpack.Encoder().encode
decode_answer = msgspec.msgpack.Decoder(dict[str, bytes]).decode
