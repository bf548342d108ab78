"""The templates, and the files that every page needs."""

import importlib.util
from pathlib import Path
from urllib.parse import quote

import jinja2
import msgspec

from pocl_admin.report.markup import draw_cell, draw_columns
from pocl_admin.report.parts import Part, table_of
from pocl_admin.report.spreadsheets import write_csv

STATIC = Path(__file__).with_name("static")
TEMPLATES = Path(__file__).with_name("templates")


def find_plotly() -> Path:
    """plotly.js, as its Python package ships it. Nothing else of that package is used."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("the plots need plotly: install it")
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def _csv_address(part: Part) -> str:
    table = table_of(part)
    return "data:text/csv;charset=utf-8," + quote(write_csv(table) if table else "", safe=",")


templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    optimized=False,
)
templates.globals.update(cell=draw_cell, draw_columns=draw_columns)
templates.filters["kind"] = lambda value: type(value).__name__
templates.filters["csv_address"] = _csv_address
templates.policies["json.dumps_function"] = lambda value: msgspec.json.encode(value).decode()
templates.policies["json.dumps_kwargs"] = {}
