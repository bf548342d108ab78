"""Amounts and settings as people type them, on the command line or in the dashboard."""

import re
from decimal import Decimal

from pocl_chaincode.encoding import MONEY
from pocl_ledger.errors import Misconfigured


def read_money(text: str) -> int:
    """In millionths."""
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,6})?", text):
        raise Misconfigured(
            f"{text[:40]!r} is not an amount: write an amount like 12.5, with at most six decimals"
        )
    return int(Decimal(text) * MONEY)


def read_setting(name: str, text: str) -> int | float | str:
    """Governors who type one value in different ways must still make the same motion."""
    if name == "reward_rate":
        return read_money(text)
    try:
        return float(text) if name.startswith("deadlines.") else int(text)
    except ValueError:
        return text[:100]
