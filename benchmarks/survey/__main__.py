"""Time every command and every HTTP route, on a small input and a large one.

    python benchmarks/survey [small] [large]

It makes up its data, and starts a real Fabric network on loopback. It fails if a command or a
route was left out.
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

import click
import inputs
import routes
from stopwatch import Stopwatch

import commands
from pocl.cli.output import print_table


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.Choice(list(inputs.SIZES)))
def main(sizes: tuple[str, ...]) -> None:
    watches = {name: Stopwatch(name) for name in sizes or inputs.SIZES}
    with tempfile.TemporaryDirectory() as scratch:
        for name, watch in watches.items():
            here = Path(scratch, name).absolute()
            here.mkdir(parents=True)
            os.environ["POCL_HOME"] = str(here / "home")
            with chdir(here):
                survey(watch, inputs.SIZES[name])
    labels = dict.fromkeys(label for watch in watches.values() for label in watch.seconds)
    rows = ([label, *(f"{w.seconds[label]:.3f}" for w in watches.values())] for label in labels)
    print_table(["seconds", *watches], rows)


def survey(watch: Stopwatch, size: inputs.Size) -> None:
    inputs.write_files(size)
    commands.on_files(watch)
    try:
        commands.start_network(watch, size)
        commands.on_network(watch, size)
        missed = routes.time_all(watch, size)
        commands.pause_task(watch)
        commands.restart_network(watch)
    finally:
        watch.pocl("network reset", "--yes")
    if missed := missed + commands.find_untimed(watch):
        raise click.ClickException(f"not timed: {', '.join(missed)}")


main()
