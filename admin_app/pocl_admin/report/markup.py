"""Cells as HTML. A page has thousands, which a template's macro would draw too slowly.

`Markup` escapes whatever is put into it, so no text can become markup.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from markupsafe import Markup, escape

from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.parts import Row

_LINK = Markup('<a class="%s" href="%s">%s</a>')
_PLAIN = Markup('<span class="%s %s">%s</span>')
_TITLED = Markup('<span class="%s %s" title="%s">%s</span>')
_TRACK = Markup('<span class="track %s"><code title="%s">%s</code> %s</span>')
_TIME = Markup('<time datetime="%s">%s</time>')
_BAR = Markup('<span class="bar"><span style="width:%d%%"></span></span>')
_FOLD = Markup("<details><summary>%s</summary>%s</details>")
_SEVERAL = Markup('<span class="several"><span>%s</span></span>')
_BETWEEN = Markup("</span> <span>")


class Site(Protocol):
    """The dashboard. A report has none, and so no links."""

    def address(self, page: str, keys: Mapping[str, Any]) -> str: ...

    def draw(self, cell: Cell) -> Markup:
        """A cell that only a live page has."""


def draw_cell(cell: Value, site: Site | None = None) -> Markup:
    if not isinstance(cell, Cell):
        return escape(f"{cell:,}" if isinstance(cell, int) else cell or "")
    if site and cell.kind == "live":
        return site.draw(cell)
    if site and cell.page:
        return _LINK % (cell.kind, site.address(cell.page, cell.keys), cell.text)
    match cell.kind:
        case "several":
            return _draw_list(cell, site)
        case "track":
            return _TRACK % (cell.tone, cell.value, str(cell.value)[:6], cell.text)
        case "time":
            return _TIME % (cell.value, cell.text)
        case "hash" | "mark":
            return _TITLED % (cell.kind, cell.tone, cell.value, cell.text)
    plain = _PLAIN % (cell.kind, cell.tone, cell.text) if cell.text else Markup()
    return plain if cell.share is None else plain + _BAR % (100 * cell.share)


def draw_columns(
    names: Sequence[str], rows: Sequence[Row], site: Site | None
) -> list[tuple[str, bool, list[Markup]]]:
    """Each column's name, whether it holds numbers, and its cells. An empty one is left out."""
    columns = []
    for name, cells in zip(names, zip(*rows, strict=True), strict=False):
        drawn = [draw_cell(cell, site) for cell in cells]
        if any(drawn):
            columns.append((name, getattr(cells[0], "kind", "") == "number", drawn))
    return columns


def _draw_list(cell: Cell, site: Site | None) -> Markup:
    """The cell's `value` is how many items show before the fold, and its `text` names the fold."""
    shown = cell.value if isinstance(cell.value, int) else len(cell.items)
    first = _side_by_side(cell.items[:shown], site)
    if folded := cell.items[shown:]:
        return first + _FOLD % (cell.text, _side_by_side(folded, site))
    return escape(cell.text) if cell.value == 0 else first


def _side_by_side(items: Iterable[Value], site: Site | None) -> Markup:
    drawn = [draw_cell(item, site) for item in items if item]
    return _SEVERAL % _BETWEEN.join(drawn) if drawn else Markup()
