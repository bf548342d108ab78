"""The dashboard's templates, on top of the report's."""

from pathlib import Path

import flask
import jinja2

from pocl_admin.report import rendering

templates = rendering.templates.overlay(
    loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), rendering.TEMPLATES])
)


def render(template: str, **values: object) -> str:
    return templates.get_template(template).render(url_for=flask.url_for, **values)


def compile_frame() -> None:
    """Compile what every page uses, which would otherwise be most of the first one's time."""
    for name in ("frame.html", "page.html", "parts.html", "widgets.html"):
        templates.get_template(name)
