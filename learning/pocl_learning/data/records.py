"""Labelled records, as they are held between reading and training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Records:
    """Inputs and their answers, one record along the first axis of every array."""

    x: Array
    """Raw inputs, unscaled, in the schema's dtype."""
    y: Array
    """Class indices (int32), or targets in their own units (float32); one dimension."""
    engines: Array | None = None
    """The engine that each window was cut from. One engine's windows overlap."""
    cells: Mapping[str, Any] = field(default_factory=dict)
    """A table's columns as Arrow's text, also those that the model does not use. For segments."""
    rows: Array | None = None
    """Each record's place in a miner's file, from 1, if rows were skipped. For segments."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: ArrayLike) -> "Records":
        """The records at these positions, in this order, or those where a mask is true."""
        at = np.asarray(indices)
        at = np.arange(len(self))[at] if at.dtype == np.bool_ else at.astype(np.intp)
        return Records(
            self.x[at],
            self.y[at],
            None if self.engines is None else self.engines[at],
            {name: column.take(at) for name, column in self.cells.items()},
            None if self.rows is None else self.rows[at],
        )
