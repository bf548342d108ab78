"""What stands around a number: a currency, a unit, a bound as in `<5`, or an accountant's minus."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pocl_learning.data.records import Array

_CODES = "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|brl|mxn|zar|kr|fr|rs|zł|kč"
_CURRENCY = rf"[a-z]{{0,3}}[$¢£¥₠-₿]|{_CODES}"
_SAME = {"usd": "$", "us$": "$", "eur": "€", "euro": "€", "gbp": "£", "percent": "%"}
_AMOUNT = "(?i)" + r"\pZ*".join(
    (
        r"^(?P<open>\()?",
        r"(?P<bound>[<>]=?|[≤≥~])?",
        r"(?P<sign>[+\-\x{2212}])?",
        rf"(?P<before>(?:{_CURRENCY})\.??)?",
        r"(?P<digits>[+\-\x{2212}]?[.,]?\d(?:[\d.,'\x{2019}\pZ]*\d)?)(?P<plus>\+)?",
        r"(?P<after>[\pL\p{Sc}%‰°/][\pL\pN\p{Sc}/.°^]{0,14})?",
        r"(?P<close>[)-])?$",
    )
)


def split_amounts(cells: pa.Array) -> tuple[pa.Array, Array, Array]:
    """Each cell's signed digits, its unit, and whether it is a bound. Other text has no digits."""
    found = pc.extract_regex(cells, _AMOUNT)

    def group(name: str) -> pa.Array:
        return pc.struct_field(found, name).fill_null("")

    def joined(*texts: pa.Array) -> pa.Array:
        return pc.binary_join_element_wise(*texts, "")

    around = joined(group("open"), group("sign"), group("close"))
    minus = pc.is_in(around, pa.array(["()", "-", "\u2212"]))
    sound = pc.or_(minus, pc.is_in(around, pa.array(["", "+"])))
    digits = pc.if_else(sound, joined(pc.if_else(minus, "-", ""), group("digits")), "")
    coded = joined(group("before"), group("after")).dictionary_encode()
    units = np.array([_fold_unit(unit) for unit in coded.dictionary.tolist()], object)
    bounded = pc.not_equal(joined(group("bound"), group("plus")), "")
    return digits, units[coded.indices.to_numpy()], bounded.to_numpy(zero_copy_only=False)


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def _fold_unit(unit: str) -> str:
    """One key for `Years`, `year` and `year.`. In `ms` the s is no plural."""
    key = unit.lower().removesuffix(".")
    key = key[:-1] if len(key) > 2 and key.isalpha() and key.endswith("s") else key
    return _SAME.get(key, key)
