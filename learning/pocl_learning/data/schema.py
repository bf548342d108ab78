"""What a task fixes about its data, from the requester's own sample and never from miners'."""

import math
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from pocl_learning.data.records import Array
from pocl_learning.data.turbofan_windows import Windows
from pocl_learning.errors import BadInput

DatePart = Literal["days", "weekday", "year sine", "year cosine", "hours", "day sine", "day cosine"]
DateOrder = Literal["dmy", "mdy"]


class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One input of a table.

    A cell is a number, or an index into `categories`. An empty cell and an unknown category are
    NaN, which a model replaces with `fill` before it scales. A categorical column has offset 0,
    scale 1 and fill -1, so that NaN becomes a one-hot row of zeros.
    """

    name: str
    categories: tuple[str, ...] = ()
    fill: float = 0.0
    unit: str | msgspec.UnsetType = msgspec.UNSET
    """What the source writes beside its numbers, such as `kg`."""
    part: DatePart | msgspec.UnsetType = msgspec.UNSET
    """A date or a time gives several inputs of one name, each with a part of it."""
    order: DateOrder | msgspec.UnsetType = msgspec.UNSET
    """How the source means a date like 01/02/2024."""


class Schema(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The form of one record, and how a model scales it.

    `low`, `high`, `offset` and `scale` each hold one value, or one for each feature of the last
    axis. A model works on (x - offset) / scale, and for regression on
    (y - target_offset) / target_scale.
    """

    shape: tuple[int, ...]
    dtype: Literal["uint8", "int32", "float32"]
    classes: tuple[str, ...] = ()
    """Empty for regression."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    target_offset: float = 0.0
    target_scale: float = 1.0
    columns: tuple[Column, ...] = ()
    """Empty unless the data is a table."""
    label: str | None = None
    """The name of a table's label column."""
    label_unit: str | msgspec.UnsetType = msgspec.UNSET
    row_width: int | msgspec.UnsetType = msgspec.UNSET
    """How many cells a row has, if the source has no header and so names its columns by place."""
    windows: Windows | None = None
    """None unless the data is turbofan runs."""
    prior: tuple[float, ...] | msgspec.UnsetType = msgspec.UNSET
    """The classes' frequencies that the shared model stands for, if each site adds its own."""

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 1:
            raise BadInput(f"a record cannot have the shape {self.shape}")
        per_feature = (self.low, self.high, self.offset, self.scale)
        if any(len(values) not in (1, self.shape[-1]) for values in per_feature):
            raise BadInput(f"low, high, offset and scale need 1 value or {self.shape[-1]}")
        numbers = [self.target_offset, self.target_scale, *(column.fill for column in self.columns)]
        if not all(math.isfinite(value) for values in (*per_feature, numbers) for value in values):
            raise BadInput("a schema's numbers must be finite")
        if min(*self.scale, self.target_scale) <= 0:
            raise BadInput("a scale must be above 0")
        if self.columns and (self.shape, self.dtype) != ((len(self.columns),), "float32"):
            raise BadInput("a table's record is one float32 for each column")
        if self.prior is not msgspec.UNSET and not (
            len(self.prior) == len(self.classes) and all(1e-12 <= p <= 1 for p in self.prior)
        ):
            raise BadInput("a schema's prior is one frequency above 0 for each class")
        if self.windows:
            self.windows.check(self.shape)

    def admits(self, x: Array) -> NDArray[np.bool_]:
        """For each record of an untrusted array, whether the task's models must cope with it."""
        if x.ndim == 0 or x.shape[1:] != self.shape or x.dtype != np.dtype(self.dtype):
            return np.zeros(x.shape[:1] or 1, dtype=np.bool_)
        # NaN fails both comparisons, and the bounds are finite.
        fits = (x >= np.array(self.low)) & (x <= np.array(self.high))
        if self.columns:
            counts = np.array([len(column.categories) for column in self.columns])
            with np.errstate(invalid="ignore"):
                fits &= (counts == 0) | ((x == np.floor(x)) & (x >= 0) & (x < counts))
            fits |= np.isnan(x)
        return np.asarray(fits.all(axis=tuple(range(1, x.ndim))))
