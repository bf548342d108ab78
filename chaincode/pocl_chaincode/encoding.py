"""Canonical bytes, hashes, and the scalar types that records and calls are made of."""

import hashlib
import math
import sys
from typing import Annotated

import msgspec
from msgspec import Meta

FORMAT = 2
"""The version of the state. `upgrade` brings the one before up to it."""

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
Figure = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float
"""A measurement in billionths. The contracts only compare figures, which is exact everywhere."""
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


def billionths(value: float) -> float:
    """A measurement as a `Figure`. JSON has no infinity or NaN, so those become the extremes."""
    most = sys.float_info.max
    return most if math.isnan(value) else max(-most, min(float(value) * BILLION, most))


def whole_billionths(value: float) -> int:
    """A contribution as a `Count`, since money is worked out from it."""
    return round(min(billionths(value), 9e18))
