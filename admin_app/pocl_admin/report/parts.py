"""What a page is made of. `templates/parts.html` draws each kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from msgspec import Struct

from pocl_admin.report.cells import Value

T = TypeVar("T")
Row = Sequence[Value]


class Table(Struct, frozen=True):
    """Rows are made on request, since a page shows few of them."""

    name: str
    title: str
    columns: Sequence[str]
    size: int
    read: Callable[[int, int], Sequence[Row]]
    """The rows from one place up to another."""
    empty: str = "No round has finished yet."
    note: str = ""
    look: str = ""
    """`cards` stacks a row's cells on a phone, `matrix` is dense, and `half` shares a line."""

    @classmethod
    def of(
        cls,
        name: str,
        title: str,
        columns: Sequence[str],
        items: Iterable[T],
        row: Callable[[T], Row],
        **options: str,
    ) -> Self:
        listed = list(items)

        def read(start: int, stop: int) -> list[Row]:
            return [row(item) for item in listed[start:stop]]

        return cls(name, title, columns, len(listed), read, **options)

    @classmethod
    def untitled(cls, columns: Sequence[str], items: Iterable[T], row: Callable[[T], Row]) -> Self:
        """For the numbers behind a plot, which show only as CSV."""
        return cls.of("", "", columns, items, row)


class Plot(Struct, frozen=True):
    name: str
    title: str
    figure: Mapping[str, Any]
    """Plotly's `data` and `layout`."""
    numbers: Table | None = None
    """All that it plots, where the plot itself may average."""
    note: str = ""
    empty: str = "No round has finished yet."
    look: str = ""


class Stats(Struct, frozen=True):
    """The few figures that head a page."""

    name: str
    values: Mapping[str, Value]


class Facts(Struct, frozen=True):
    name: str
    title: str
    values: Mapping[str, Value]
    note: str = ""
    look: str = ""


Part = Table | Plot | Stats | Facts


def table_of(part: Part) -> Table | None:
    """What the part's CSV holds, if it has one."""
    if isinstance(part, Plot):
        return part.numbers
    return part if isinstance(part, Table) else None
