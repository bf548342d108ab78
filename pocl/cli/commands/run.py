"""`pocl run`."""

import logging
import signal
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from pocl.cli.output import json_option, print_json, print_table, printable, show_figure
from pocl.experiments.experiment import read_experiment
from pocl.experiments.summary import show_metrics
from pocl_chaincode.records import Round
from pocl_ledger.ledger import LedgerKind


@click.command("run")
@click.argument("file", metavar="EXPERIMENT.yaml", type=Path)
@click.option("--out", type=Path, help="The run's folder. [default: runs/NAME-N]")
@click.option("--ledger", type=click.Choice(["embedded", "fabric"]), default="embedded")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting.")
@click.option("--resume", is_flag=True, help="Go on with an interrupted run.")
@click.option("--ray", metavar="ADDRESS", help="Spread the miners, with their data, over Ray.")
@json_option
def command(
    file: Path,
    out: Path | None,
    ledger: LedgerKind,
    overrides: tuple[str, ...],
    resume: bool,
    ray: str | None,
    as_json: bool,
) -> None:
    """Run an experiment, and leave its ledger, artifacts, summary and report in a folder."""
    experiment = read_experiment(file, overrides)
    from pocl.experiments.running import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        logging.basicConfig(format="%(message)s")
        rounds = bar.add_task("Rounds", total=experiment.file.task.rounds)

        def show(round: Round) -> None:
            bar.update(rounds, completed=round.number)
            console.print(_describe(round), markup=False, highlight=False, soft_wrap=True)

        result = run(
            experiment, out, ledger=ledger, resume=resume, ray=ray, processes=True, on_round=show
        )
    if as_json:
        print_json(result.summary)
    else:
        click.echo(f"\nSaved in {result.folder}\n")
        _print_miners(result.summary["miners"])
    if result.paused:
        trained = any(track["step"] for track in result.summary["rounds"][-1]["tracks"])
        raise click.ClickException(
            f"{'the task did not finish' if trained else 'no model was trained'}, since its rounds"
            f" were void: {printable(result.paused)}. --resume tries again"
        )


def _describe(round: Round) -> str:
    if len(round.tracks) != 1:
        return f"round {round.number}: {len(round.tracks)} tracks, {round.contest_count} contests"
    (track,) = round.tracks
    if track.void:
        return f"round {round.number}: void"
    figures = [
        f"{name} {show_figure(value)}" for name, value in show_metrics(track.metrics).items()
    ]
    winners = " ".join(track.winners[:10]) + (" …" if track.winners[10:] else "")
    return f"round {round.number}: " + ", ".join([*figures, f"winners {winners or 'none'}"])


def _print_miners(miners: dict[str, dict[str, Any]]) -> None:
    metrics = sorted({name for miner in miners.values() for name in miner["metrics"]})
    print_table(
        ["miner", "records", "wins", "reward", *metrics, "model"],
        (
            [
                name,
                miner["records"],
                miner["wins"],
                f"{miner['reward']:.3f}",
                *(_figure(metric, miner["metrics"].get(metric)) for metric in metrics),
                (miner["model"] or "withdrawn")[:12],
            ]
            for name, miner in miners.items()
        ),
    )


def _figure(metric: str, value: float | None) -> str:
    return "" if value is None else f"{value:.1%}" if metric == "accuracy" else show_figure(value)
