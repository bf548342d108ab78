"""What every format yields."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from pocl_learning.data.names import positions
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput

TEST_FRACTION = 0.2


class Dataset(NamedTuple):
    schema: Schema
    train: Records
    test: Records

    def with_column_order(self, names: Sequence[str]) -> "Dataset":
        """A table with its columns in this order, if these are its columns, and otherwise as is."""
        schema = self.schema
        own = [column.name for column in schema.columns]
        places = positions(own, names)
        if not own or sorted(places) != sorted(positions(names, names)):
            return self
        # Stable, since the parts of a date share its name.
        order = np.argsort(places, kind="stable").tolist()
        ordered = {
            field: tuple(getattr(schema, field)[at] for at in order)
            for field in ("columns", "low", "high", "offset", "scale")
        }
        train, test = (replace(r, x=r.x.take(order, axis=1)) for r in (self.train, self.test))
        return Dataset(msgspec.structs.replace(schema, **ordered), train, test)


class Inputs(NamedTuple):
    """Records to predict, and what a user calls each: its row, file or engine."""

    x: Array
    heading: str
    names: Sequence[str] | Sequence[int]
    column: Callable[[str], list[str]] | None = None
    """Gives the cells of any of a table's columns."""


class Format(Protocol):
    """The three uses of a file: a task's source, a miner's own data, and inputs to predict."""

    def source(self, path: Path, reading: Reading, seed: int) -> Dataset: ...

    def own(self, path: Path, schema: Schema, reading: Reading) -> Records: ...

    def inputs(self, path: Path, schema: Schema, reading: Reading) -> Inputs: ...


def draw_test(where: object, count: int, seed: int, unit: str = "records") -> Array:
    """A mask of the test part. It is not stratified, so that no label steers it."""
    if count < 2:
        raise BadInput(f"{where}: too few {unit} ({count}) to both train and test on; add more")
    tested = max(1, round(count * TEST_FRACTION))
    return np.random.default_rng([0, seed]).permutation(count) < tested
