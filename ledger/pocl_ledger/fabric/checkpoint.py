"""A place in the channel's history, the same on every peer."""

import re
from typing import NamedTuple, Self

from pocl_ledger.errors import LedgerError


class Checkpoint(NamedTuple):
    block: int
    """The first Fabric block that is not wholly behind."""
    passed: int = 0
    """How many of that block's batches are behind."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"([0-9]{1,18}(\.[0-9]{1,9})?)?", text):
            raise LedgerError(f"{text[:80]!r} is not a checkpoint of this ledger")
        return cls(*map(int, (text or "0").split(".")))

    @classmethod
    def behind_each(cls, block: int, batches: int) -> list[Self]:
        """The checkpoint that follows each of a Fabric block's batches."""
        return [cls(block, n) if n < batches else cls(block + 1) for n in range(1, batches + 1)]

    def __str__(self) -> str:
        return f"{self.block}.{self.passed}" if self.passed else str(self.block)
