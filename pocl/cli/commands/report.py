"""`pocl report`."""

from pathlib import Path

import click
import msgspec

from pocl.experiments.folders import RunFolder
from pocl.ledger_source import open_source
from pocl_admin.report import Report
from pocl_learning.errors import BadInput
from pocl_ledger.files import write_file


class _Miner(msgspec.Struct):
    records: int


class _Summary(msgspec.Struct):
    miners: dict[str, _Miner]


@click.command("report")
@click.argument("where", metavar="[DIR|URL]", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write. [default: report.html, in a run's folder or else here]",
)
@click.option(
    "--csv",
    "tables",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write every table, and the numbers behind every plot, into this folder.",
)
def command(where: str | None, output: Path | None, tables: Path | None) -> None:
    """Write a run's or a network's figures as one self-contained HTML page."""
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"{output}: a report is a web page; give it a name that ends in .html")
    with open_source(where) as source:
        report = Report(source.ledger, _read_sizes(source.folder))
        output = output or (source.folder.report if source.folder else Path("report.html"))
    write_file(output, report.html().encode())
    click.echo(f"Wrote {output}")
    if tables:
        for name, text in report.spreadsheets():
            write_file(tables / name, text.encode(), sync=False)
        click.echo(f"Wrote the tables into {tables}")


def _read_sizes(folder: RunFolder | None) -> dict[str, int]:
    """Only a run that finished knows how many records its miners have."""
    if folder is None or not folder.summary.exists():
        return {}
    try:
        summary = msgspec.json.decode(folder.summary.read_bytes(), type=_Summary)
    except msgspec.DecodeError as error:
        raise BadInput(f"{folder.summary} is damaged ({error}): move it away, or resume") from None
    return {name: miner.records for name, miner in summary.miners.items()}
