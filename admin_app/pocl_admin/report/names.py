"""Lists of names, as people read them."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache


def in_order(names: Iterable[str]) -> list[str]:
    """m2 comes before m10."""
    return sorted(names, key=_place)


def name_some(names: Collection[str], most: int = 3) -> str:
    listed = in_order(names)
    if len(listed) <= most:
        return ", ".join(listed)
    return f"{', '.join(listed[: most - 1])} and {len(listed) - most + 1} more"


@lru_cache(maxsize=16_384)
def _place(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
