"""The two functions that the chaincode offers on Fabric, as both ends of the wire know them.

`write` takes one signed call in each argument, and lists the outcomes in its one event.
`read` takes a `Query`, and answers with the keys and values that it found.
"""

import msgspec

from pocl_chaincode.encoding import Record
from pocl_chaincode.records import Outcome

WRITE = b"write"
READ = b"read"
EVENT = "outcomes"

MAX_SKEW_MS = 10_000
MAX_ANSWER_BYTES = 40 << 20
"""A peer's reply holds the answer twice, and must fit in a gRPC message."""

MAX_MESSAGE_BYTES = 100 << 20

REFUSED = 400
"""The status of a request that would fail again. Any other failure may pass."""


class Query(Record, frozen=True):
    keys: tuple[str, ...]
    prefixes: tuple[str, ...]


decode_query = msgspec.json.Decoder(Query).decode
decode_outcomes = msgspec.json.Decoder(tuple[Outcome, ...]).decode
encode_answer = msgspec.msgpack.Encoder().encode
decode_answer = msgspec.msgpack.Decoder(dict[str, bytes]).decode
