"""When two spellings name the same class, category or column."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pocl_learning.data.reading import Scalar

MISSING_IN_FORMAT_1 = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", ".")
MISSING = (
    *MISSING_IN_FORMAT_1,
    "--",
    "\u2013",
    "\u2014",
    "unknown",
    "missing",
    "#div/0!",
    "#value!",
    "#num!",
)
"""How a cell says that it has no number or date, in lower case."""

# A comma before exactly three digits may group thousands, so such a text stays as it is.
_DECIMAL = re.compile(r"(-?\d+)(?:\.|,(?!\d{3}$))(\d*)")
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_YAML_BOOLEANS = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


def fold(text: str) -> str:
    """One key for all spellings that differ in case, spacing, a final full stop or `7.0`."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())
    if number := _DECIMAL.fullmatch(key):
        return f"{number[1]}.{number[2]}".rstrip("0").rstrip(".")
    return key.removesuffix(".") or key


def keys_of(value: Scalar) -> set[str]:
    """The keys that a value from a YAML file may stand for."""
    return set(_YAML_BOOLEANS[value]) if isinstance(value, bool) else {fold(str(value))}


def distinct(texts: Iterable[str] | Mapping[str, int]) -> tuple[str, ...]:
    """The commonest spelling of each name, in an order that spelling and row order never change."""
    spellings: dict[str, str] = {}
    for text, _ in sorted(Counter(texts).items(), key=lambda item: (-item[1], item[0])):
        key = fold(text)
        spellings.setdefault(key, key if _WHOLE.fullmatch(key) else text.strip())
    spellings.pop("", None)
    order = sorted(spellings, key=lambda k: (0, int(k), k) if _WHOLE.fullmatch(k) else (1, 0, k))
    return tuple(spellings[key] for key in order)


def positions(texts: Sequence[str], names: Sequence[str]) -> NDArray[np.int32]:
    """Where each text stands among the names, or -1."""
    index = {fold(name): at for at, name in enumerate(names)}
    found = {text: index.get(fold(text), -1) for text in set(texts)}
    return np.array([found[text] for text in texts], dtype=np.int32)


def choices(names: Iterable[str], near: str = "") -> str:
    """A short list for a message, those like `near` first."""
    by_key = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(near[:100].casefold(), by_key)
    ordered = [by_key[key] for key in dict.fromkeys([*close, *by_key])]
    shown = ", ".join(quoted(name) for name in ordered[:12]) or "none"
    return shown if len(ordered) <= 12 else f"{shown} and {len(ordered) - 12} more"


def quoted(text: str) -> str:
    """A user's text for a message: short, and with no control characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
