"""Canonical bytes, hashes, and the scalar types that records and calls are made of."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta

FORMAT = 1
"""The version of calls and of state. A chaincode reads its own and the one before."""

MONEY = 1_000_000
"""Money is counted in millionths."""

BILLION = 1_000_000_000
"""Norms, contributions and metrics are counted in billionths."""

# `$` alone would let a trailing newline through.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$(?!\n)")]
Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]
Key = Hash
Text = Annotated[str, Meta(max_length=300)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Figure = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Attributes = Annotated[dict[Name, Text], Meta(max_length=32)]
Options = Annotated[dict[Name, bool | int | float | Text | None], Meta(max_length=32)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable value with one canonical encoding."""


encode = msgspec.json.Encoder(order="deterministic").encode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: object) -> str:
    """Hash values by their canonical encoding."""
    return sha256(encode(values))


def billionths(value: float) -> int:
    """Round a measurement for the ledger. What does not fit, NaN included, saturates."""
    limit = 9e9
    return round(max(-limit, value if value < limit else limit) * BILLION)
