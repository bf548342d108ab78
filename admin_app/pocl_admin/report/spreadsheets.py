"""Tables as CSV."""

import csv
import io
import re

from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.parts import Table

# Where a spreadsheet splits at semicolons or tabs, a formula can also begin inside our cell.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")


def write_csv(table: Table) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    rows = (table.columns, *table.read(0, table.size))
    csv.writer(text).writerows([_harmless(_plain(cell)) for cell in row] for row in rows)
    return text.getvalue()


def _plain(cell: Value) -> object:
    if not isinstance(cell, Cell):
        return cell
    if cell.kind == "several":
        return " ".join(str(value) for value in map(_plain, cell.items) if value is not None)
    return cell.value


def _harmless(value: object) -> object:
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
