"""`pocl export`."""

from pathlib import Path

import click

from pocl.cli.exporting import export_model
from pocl.cli.output import printable
from pocl.ledger_source import open_source
from pocl_chaincode.tables import PROGRESS
from pocl_learning.errors import BadInput
from pocl_ledger.lineages import find_primary, read_latest_round
from pocl_service.wording import explain_pause


@click.command("export")
@click.argument("where", metavar="[DIR|URL]", required=False)
@click.option("--miner", help="Whose model and prior. Needed when there are several tracks.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The `folder` of the miner's config, where it keeps its prior.",
)
@click.option("--task", help="[default: that of the latest round]")
@click.option("-o", "--output", type=Path, default="model.keras", show_default=True)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(
    where: str | None,
    miner: str | None,
    folder: Path | None,
    task: str | None,
    output: Path,
    force: bool,
) -> None:
    """Write a miner's model as a .keras file that takes the same raw inputs as the data."""
    if output.exists() and not force:
        raise BadInput(f"{output} exists: choose another name with -o, or add --force")
    with open_source(where) as source:
        round = read_latest_round(source.ledger, task)
        if miner is None and len(round.tracks) != 1:
            raise BadInput(f"there are {len(round.tracks)} tracks: say whose model with --miner")
        track = round.tracks[0] if miner is None else find_primary(round, miner)
        paused = printable(explain_pause(source.ledger, source.ledger.need(PROGRESS, round.task)))
        if not track.step:
            cause = f"the task is paused, since {paused}" if paused else "no round has trained it"
            raise BadInput(f"task {round.task} has no trained model to export: {cause}")
        output.parent.mkdir(parents=True, exist_ok=True)
        kind = export_model(source, round, track, output, miner, folder)
    click.echo(f"Wrote {output}: model {track.model[:12]}, after {track.step} steps")
    if kind:
        click.echo(kind)
    if paused:
        click.echo(f"Task {round.task} is paused, and has not finished: {paused}", err=True)
