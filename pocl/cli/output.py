"""How commands print data: as a table, or as JSON."""

from collections.abc import Iterable, Sequence

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Cells stay text, whatever markup or control characters they hold."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000
    if title:
        click.echo(printable(title))
    console.print(table)


def printable(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(printable, value))
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def show_figure(value: float) -> str:
    """With three decimals, unless that would hide a tiny figure or spell out a huge one."""
    return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e9 else f"{value:.3e}"
