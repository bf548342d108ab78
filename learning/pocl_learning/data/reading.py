"""The options that settle what a file leaves open."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType

Count = Annotated[int, msgspec.Meta(ge=1, le=100_000)]
Scalar = str | int | float | bool
"""A name or value as YAML hands it over: `7` and `yes` do not arrive as text."""
ColumnType = Literal["number", "category", "date", "date-dmy", "date-mdy", "time", "ignore"]


class Reading(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Keys of an experiment's `data:` block. docs/data.md describes each.

    A new key defaults to UNSET, which is not encoded, so that a stored run still resumes.
    """

    label: str | None = None
    kind: Literal["classification", "regression"] | None = None
    classes: tuple[Scalar, ...] = ()
    scaling: Literal["standard", "unit", "none"] | None = None
    target_scaling: Literal["standard", "spread", "none"] | UnsetType = UNSET

    columns: dict[str, ColumnType] | UnsetType = UNSET
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    header: bool | UnsetType = UNSET
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None

    image_size: tuple[Count, Count] | None = None

    window: Count | None = None
    stride: Count | None = None
    every: Count | None = None
    life_cap: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
