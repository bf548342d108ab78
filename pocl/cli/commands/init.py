"""`pocl init`."""

import math
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click
import yaml
from msgspec import UNSET

from pocl.cli.output import printable
from pocl.cli.reading_options import decimal_option, encoding_option, sheet_option
from pocl_learning.data.names import choices
from pocl_learning.data.reading import ColumnType
from pocl_learning.data.schema import Schema
from pocl_learning.data.sources import BUILT_IN, Dataset, Reading, is_table, load_source
from pocl_learning.errors import BadInput

SEED = 0
MINERS = 5
LEAST_RECORDS = 30
"""A miner with fewer holds out too few to judge by."""
ROUNDS = 20
BATCH_SIZE = 32
STEPS = 10
"""A miner with few records repeats them until it has taken this many steps in a round."""
REGRESSION_STEPS = 4
"""Squared error fits the noise of a small table sooner."""
_TYPES = ", ".join(get_args(ColumnType))


def _read_types(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> object:
    types = dict(text.rpartition("=")[::2] for text in given)
    if not all(name and kind in get_args(ColumnType) for name, kind in types.items()):
        raise click.BadParameter(f"write COLUMN=TYPE, with one of {_TYPES}")
    return types or UNSET


@click.command("init")
@click.argument("data")
@click.option("-o", "--output", type=Path, default="experiment.yaml", show_default=True)
@click.option("--label", help="The column to predict. [default: one so named, or the last]")
@click.option("--kind", type=click.Choice(["classification", "regression"]))
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Keep a column from the model.")
@click.option("--categorical", multiple=True, metavar="COLUMN", help="Its values are names.")
@click.option("--columns", multiple=True, metavar="COLUMN=TYPE", callback=_read_types, help=_TYPES)
@click.option("--header", type=bool, help="Whether the first row names the columns.")
@decimal_option
@encoding_option
@sheet_option
@click.option("--image-size", type=click.IntRange(1, 100_000), nargs=2, metavar="HEIGHT WIDTH")
def command(data: str, output: Path, **options: Any) -> None:
    """Write a working experiment for DATA: a file, a folder or a built-in name."""
    if os.path.lexists(output):
        raise BadInput(f"{output} exists: choose another name with -o")
    source = data if data in BUILT_IN else Path(data)
    reading = Reading(**{key: value for key, value in options.items() if value is not None})
    notes: dict[str, str] = {}
    if isinstance(source, Path) and source.is_file() and is_table(source):
        from pocl_learning.data.survey import survey_table

        dataset, reading, notes = survey_table(source, reading, SEED)
    else:
        dataset = load_source(source, reading, SEED)
    lines = [
        *_task_lines(dataset),
        *_data_lines(_source_text(source, output), reading, notes, dataset.schema),
        *_miner_lines(_miners(dataset)),
    ]
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("x", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")

    click.echo(f"Wrote {output}: {_describe(dataset)}")
    if reading.header is False:
        click.echo("The first row is a record, so the columns are named by their places.")
    types = reading.columns or {}
    width = min(30, max(map(len, types), default=0))
    for name, kind in types.items():
        click.echo(printable(f"  {name:<{width}}  {kind:<8}  {notes[name]}").rstrip())
    click.echo(f"Next: pocl run {shlex.quote(str(output))}")


def _describe(dataset: Dataset) -> str:
    schema, train, test = dataset
    target = schema.label or ("remaining life" if schema.windows else "the label")
    answer = f"one of {choices(schema.classes)}" if schema.classes else "a number"
    columns = {column.name for column in schema.columns}
    inputs = f"{len(columns)} columns" if columns else f"shape {schema.shape}"
    records = len(train) + len(test)
    return f"{records:,} records of {inputs}; predicts {printable(target)}, {answer}"


def _miners(dataset: Dataset) -> int:
    train = dataset.train
    hands = len(train) if train.engines is None else len(set(train.engines))
    return min(MINERS, hands, max(3, len(train) // LEAST_RECORDS))


def _model(schema: Schema) -> str:
    if schema.columns:
        return "table-mlp"
    if schema.windows:
        return "rul-mlp"
    if schema.dtype != "uint8" or len(schema.shape) not in (2, 3) or min(schema.shape[:2]) < 16:
        return "mlp"
    return "cifar-cnn" if schema.shape[2:] == (3,) else "cnn"


def _task_lines(dataset: Dataset) -> Iterator[str]:
    miners = _miners(dataset)
    batches = math.ceil(len(dataset.train) / miners / BATCH_SIZE)
    epochs = math.ceil((STEPS if dataset.schema.classes else REGRESSION_STEPS) / batches)
    yield f"# {_describe(dataset)}"
    yield f"seed: {SEED}"
    yield "task:"
    yield _line(f"  model: {_model(dataset.schema)}", "a built-in name or a .keras file")
    yield f"  rounds: {ROUNDS}"
    yield _line(f"  winners: {max(1, miners - 1)}", "how many models are averaged and paid a round")
    yield _line(f"  epochs: {epochs}", "passes over a miner's records a round")
    yield f"  batch_size: {BATCH_SIZE}"
    yield f"  learning_rate: {0.003 if dataset.schema.columns else 0.001}"


def _data_lines(
    source: str, reading: Reading, notes: dict[str, str], schema: Schema
) -> Iterator[str]:
    yield "data:"
    yield _line(f"  source: {_yaml(source)}", "a relative path starts at this file")
    yield _line("  split: iid", "how it is dealt to miners that bring no data")
    if schema.columns:
        yield _line(f"  label: {_yaml(schema.label)}", "the column to predict")
    if schema.columns or reading.kind:
        kinds = ["classification", "regression"]
        kind, other = kinds if schema.classes else kinds[::-1]
        yield _line(f"  kind: {kind}", f"or {other}")
    if isinstance(reading.header, bool):
        yield _line(f"  header: {_yaml(reading.header)}", "whether a row names the columns")
    for key in ("decimal", "encoding", "sheet", "image_size"):
        if value := getattr(reading, key):
            yield f"  {key}: {_yaml(value)}"
    if reading.columns:
        yield _line("  columns:", _TYPES)
        for name, kind in reading.columns.items():
            key = _yaml(name)
            # YAML takes a key that is too long for its plain form after a question mark.
            key = f"? {key}\n    " if len(key) > 1000 else key
            yield _line(f"    {key}: {kind}", printable(notes[name]))


def _miner_lines(count: int) -> Iterator[str]:
    yield _line("miners:", "give one its own file with {name: m1, data: FILE}")
    yield from (f"  - {{name: m{number}}}" for number in range(1, count + 1))
    if count > 1:
        yield _line("# rules:", "to keep m2's influence out of m1's model:")
        yield "#   - {miner: m1, type: inbound, target: m2}"


def _source_text(source: str | Path, output: Path) -> str:
    if isinstance(source, str):
        return source
    relative = os.path.relpath(source.parent.resolve() / source.name, output.parent.resolve())
    mistakable = relative in BUILT_IN or relative.startswith("~")
    return str(source.absolute()) if mistakable else Path(relative).as_posix()


def _line(setting: str, comment: str) -> str:
    return f"{setting:<27}  # {comment}" if comment else setting


def _yaml(value: object) -> str:
    """One line of YAML, in which any text stays text."""
    items = value if isinstance(value, tuple) else (value,)
    style = None if all(str(item).isprintable() for item in items) else '"'
    text = yaml.safe_dump(
        list(items), default_flow_style=True, default_style=style, allow_unicode=True, width=2**30
    ).strip()
    return text if isinstance(value, tuple) else text[1:-1]
