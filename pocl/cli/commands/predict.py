"""`pocl predict`."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np

from pocl.cli.output import json_option
from pocl.cli.reading_options import decimal_option, encoding_option, sheet_option
from pocl_learning.data.dataset import Inputs
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.data.sources import Reading, load_named_inputs
from pocl_learning.errors import BadInput
from pocl_learning.framework import Exported
from pocl_learning.models import load_exported

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")


@click.command("predict")
@click.argument("model_file", metavar="MODEL.keras", type=Path)
@click.argument("file", type=Path)
@click.option("-o", "--output", type=Path, help="[default: standard output]")
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an id.")
@decimal_option
@encoding_option
@sheet_option
@json_option
def command(
    model_file: Path,
    file: Path,
    output: Path | None,
    force: bool,
    keep: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Apply a model from `pocl export` to FILE, and write one CSV line for each record."""
    if output and output.exists():
        if any(given.exists() and output.samefile(given) for given in (model_file, file)):
            raise BadInput(f"{output} is an input of this command: choose another name with -o")
        if not force:
            raise BadInput(f"{output} exists: choose another name with -o, or add --force")
    model = load_exported(model_file)
    schema = model.schema
    inputs = load_named_inputs(file, schema, Reading(**options))
    answers = _answer_columns(_predict(model, inputs, file), schema, as_json)
    columns: dict[str, list[Any]] = {inputs.heading: list(inputs.names)}
    for name in keep:
        if inputs.column is None:
            raise BadInput(f"{file} is not a table, so it has no column {name}: leave out --keep")
        cells = inputs.column(name)
        columns[f"input {name}" if name in (inputs.heading, *answers) else name] = cells
    data = _as_json(columns | answers) if as_json else _as_csv(columns | answers)
    if output is None:
        click.echo(data, nl=False)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(data)
    click.echo(f"Wrote {output}: {len(inputs.x):,} predictions", err=True)


def _predict(model: Exported, inputs: Inputs, file: Path) -> Array:
    schema = model.schema
    if not len(inputs.x):
        return np.empty((0, len(schema.classes)) if schema.classes else 0)
    outside = np.flatnonzero(~schema.admits(inputs.x))
    if not len(outside):
        return model.predict(inputs.x)
    doubt = (
        f"{file}, {inputs.heading} {inputs.names[outside[0]]}: lies far outside the task's data"
        f" ({len(outside):,} such records); check their values and units"
    )
    click.echo(f"Warning: {doubt}", err=True)
    try:
        return model.predict(inputs.x)
    except Exception as error:  # An embedding fails on an unknown id, each back end in its own way.
        raise BadInput(doubt) from error


def _answer_columns(answers: Array, schema: Schema, every_class: bool) -> dict[str, list[Any]]:
    if not schema.classes:
        return {"prediction": _shortest(answers)}
    columns: dict[str, list[Any]] = {
        "prediction": [schema.classes[index] for index in answers.argmax(axis=1)],
        "probability": _shortest(answers.max(axis=1)),
    }
    if every_class:
        rows = map(_shortest, answers)
        columns["probabilities"] = [dict(zip(schema.classes, row, strict=True)) for row in rows]
    return columns


def _shortest(values: Array) -> list[float]:
    """Without the digits that widening a float32 would invent."""
    return [float(str(value)) for value in values]


def _as_json(columns: dict[str, list[Any]]) -> bytes:
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return msgspec.json.format(msgspec.json.encode(rows)) + b"\n"


def _as_csv(columns: dict[str, list[Any]]) -> bytes:
    text = io.StringIO()
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _inert(cell: object) -> object:
    """A spreadsheet would run a text that starts like a formula, unless an apostrophe leads it."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
