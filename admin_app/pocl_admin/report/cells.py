"""The values that tables hold. Each looks one way on a page, and is plain in a spreadsheet."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from pocl_chaincode.encoding import BILLION, MONEY
from pocl_chaincode.words import show_money

Tone = Literal["plain", "good", "busy", "warn", "bad"]


class Cell(Struct, frozen=True):
    """The template picks a look by `kind`. `value` is what a spreadsheet gets."""

    kind: str
    text: str
    value: object = None
    tone: str = ""
    page: str = ""
    """The dashboard's page that it leads to, with `keys` as the page's arguments."""
    keys: Mapping[str, object] = {}
    share: float | None = None
    """The length of a bar beside a number, from 0 to 1."""
    items: tuple["Value", ...] = ()


Value = Cell | str | int | None


def link(text: object, page: str, **keys: object) -> Cell:
    return Cell("text", str(text), text, page=page, keys=keys)


def member(name: str) -> Cell:
    return link(name, "member", name=name)


def task(name: str) -> Cell:
    return link(name, "task", name=name)


def block(number: int, shown: int | None = None) -> Cell:
    return link(shown or number, "block", number=number)


def short(whole: str, page: str = "", **keys: object) -> Cell:
    return Cell("hash", whole[:10], whole, page=page, keys=keys)


def model(weights: str) -> Cell:
    return short(weights, "model", weights=weights)


def code(text: str) -> Cell:
    return Cell("code", text, text)


def badge(text: str, tone: Tone = "plain") -> Cell:
    return Cell("badge", text, text, tone)


def several(items: Iterable[Value], fold_after: int = 10) -> Cell:
    """Side by side. A long list folds, and opens on request."""
    listed = tuple(items)
    rest = len(listed) - fold_after
    return Cell("several", f"{rest:,} more", fold_after if rest > 1 else None, items=listed)


def members(names: Iterable[str], fold_after: int = 10) -> Cell:
    return several(map(member, names), fold_after)


def count(number: int, most: int = 0) -> Cell:
    return Cell("number", f"{number:,}", number, share=number / most if most else None)


def money(millionths: int, most: int = 0) -> Cell:
    """Rounded, for comparing."""
    exact, share = millionths / MONEY, millionths / most if most else None
    return Cell("number", f"{exact:,.3f}", exact, share=share)


def exact_money(millionths: int, most: int = 0) -> Cell:
    whole, part = divmod(millionths, MONEY)
    share = millionths / most if most else None
    return Cell("number", f"{whole:,}.{part:06d}", show_money(millionths), share=share)


def figure(value: float | None) -> Cell:
    return Cell("number", "" if value is None else f"{value:#.4g}".removesuffix("."), value)


def metric(name: str, billionths: float | None) -> Cell:
    value = None if billionths is None else billionths / BILLION
    if name == "accuracy" and value is not None:
        return Cell("number", f"{value:.1%}", value)
    return figure(value)


def duration(seconds: float) -> Cell:
    if seconds < 100:
        text = f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    else:
        text = f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
    return Cell("number", text, seconds)


def moment(milliseconds: int) -> Cell:
    time = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return Cell("time", f"{time:%Y-%m-%d %H:%M:%S} UTC", time.isoformat(timespec="milliseconds"))


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in values.items() if value is not None)
