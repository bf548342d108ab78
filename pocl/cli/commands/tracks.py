"""`pocl tracks`."""

from collections.abc import Iterable
from pathlib import Path

import click

from pocl.cli.output import json_option, print_json, print_table
from pocl.documents import Document
from pocl.experiments.experiment import check_experiment, read_experiment
from pocl.experiments.forecast import forecast_experiment

SCENARIO_ROUNDS = 10


@click.command("tracks")
@click.argument("file", type=Path)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100_000),
    help=f"[default: the experiment's, or {SCENARIO_ROUNDS} for a scenario]",
)
@json_option
def command(file: Path, rounds: int | None, as_json: bool) -> None:
    """Show the tracks that an experiment (YAML) or a scenario (.json) gives. Trains nothing."""
    if file.suffix.lower() == ".json":
        values = {"scenario": str(file), "task": {"rounds": SCENARIO_ROUNDS}}
        experiment = check_experiment(Document(str(file), Path(), values))
    else:
        experiment = read_experiment(file)
    numbered = experiment.file.scenario is not None
    names = [miner.name for miner in experiment.miners]
    order = {name: int(name) if numbered else place for place, name in enumerate(names)}

    def places(miners: Iterable[str]) -> list[int]:
        return sorted(order[name] for name in miners)

    def listed(miners: Iterable[str]) -> list[int] | list[str]:
        return places(miners) if numbered else [names[place] for place in places(miners)]

    forecasts = list(forecast_experiment(experiment, rounds or experiment.file.task.rounds))
    for one in forecasts:
        one.tracks.sort(key=lambda track: (places(track.members), places(track.primaries)))
    if as_json:
        layout = {
            str(one.round): {
                "tracks": [
                    {"members": listed(track.members), "primaries": listed(track.primaries)}
                    for track in one.tracks
                ],
                "withdrawn": listed(one.withdrawn),
            }
            for one in forecasts
        }
        print_json({"clients": listed(names), "rounds": layout})
        return
    rows: list[list[object]] = []
    for one in forecasts:
        lines = [[t.id[:8], listed(t.members) or "nobody", listed(t.primaries)] for t in one.tracks]
        lines += [["withdrawn", "", listed(one.withdrawn)]] if one.withdrawn else []
        rows.append([one.round, one.trainings, *lines[0]])
        rows += (["", "", *line] for line in lines[1:])
    print_table(["round", "trainings", "track", "members", "primaries"], rows)
