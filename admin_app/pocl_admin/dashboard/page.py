"""A page of the dashboard, and the cells that only a live page has (`templates/widgets.html`)."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from pocl_admin.report import cells
from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.history import TaskHistory
from pocl_admin.report.parts import Part


class Form(Struct, frozen=True):
    template: str
    values: Mapping[str, Any]


class Page(Struct, frozen=True):
    section: str
    """The entry of the menu that it belongs to."""
    title: str
    parts: Sequence[Part | Form]
    above: Sequence[Value] = ()
    """The line over the title."""
    tabs: Sequence[Cell] = ()
    actions: Sequence[Cell] = ()
    loading: str = ""
    """What is still being read. The page asks again until this is empty."""
    live: bool = True


def unread(history: TaskHistory | None) -> str:
    if history is None or not history.unread:
        return ""
    return (
        f"Reading {cells.plural(history.unread, 'earlier round')}."
        f" Until then, the figures below cover the latest {len(history.rounds):,}."
    )


def button(label: str, action: str, style: str = "", confirm: str = "", **fields: object) -> Cell:
    """Posts a form with these fields."""
    return Cell("live", label, None, "button", action, fields, items=(style, confirm))


def button_link(label: str, page: str, style: str = "", **keys: object) -> Cell:
    return Cell("live", label, None, "button_link", page, keys, items=(style,))


def countdown(deadline: int) -> Cell:
    shown = cells.moment(deadline)
    return Cell("live", shown.text, shown.value, "countdown", items=(deadline,))


def stages(label: str, passed: int, total: int) -> Cell:
    return Cell("live", label, label, "stages", items=(passed, total))


def tab(label: str, page: str, is_current: bool, **keys: object) -> Cell:
    return Cell("text", label, is_current, page=page, keys=keys)


def ledger_tabs(current: str) -> list[Cell]:
    pages = ("blocks", "calls", "wallets", "pool")
    return [tab(page.capitalize(), page, page == current) for page in pages]
