"""Train the tracks paper's scenario files, and print what each cost.

light: its Figure 16a. heavy: its Figure 16b. all: every file, with a small model, and audited.
"""

import tempfile
from pathlib import Path

import click

import pocl
from pocl_chaincode.records import Phase
from pocl_chaincode.tables import CONTEST
from pocl_ledger.embedded import EmbeddedLedger

SETS = {"light": range(7, 13), "heavy": (25, 26, 29, 30, 31), "all": range(35)}
DEEP = 34
"""The one scenario that its authors ran deep, and for 10 rounds."""


def training_seconds(folder: Path) -> float:
    """A round's tracks propose side by side."""
    with EmbeddedLedger(folder / "ledger.sqlite", read_only=True) as ledger:
        last = list(ledger.rows(CONTEST).values())[-1:]
    return sum(c.began[Phase.REVEAL] - c.began[Phase.PROPOSE] for c in last) / 1000


@click.command(help=__doc__)
@click.argument("which", type=click.Choice(list(SETS)))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--mnist", default="mnist", help="A copy of MNIST. [default: Keras downloads it]")
@click.option("--only", type=int, multiple=True, help="Scenario numbers.")
@click.option("--ledger", type=click.Choice(["embedded", "fabric"]), default="embedded")
@click.option("--rounds", default=5, show_default=True)
def main(which, folder, mnist, only, ledger, rounds):
    print("scenario  miners  tracks  last round, s  of it training  lowest accuracy  audit")
    for number in only or SETS[which]:
        task = {"rounds": 10 if number == DEEP else rounds, "judging": "records"}
        experiment = {
            "scenario": folder / f"scenario{number}.json",
            "scenario_depth": "deep" if number == DEEP else "shallow",
            "task": {**task, "model": "cnn", "batch_size": 64},
            "data": {"source": mnist, "samples": 600},
        }
        if which == "all":
            small = {**task, "model": "mlp", "epochs": 3, "learning_rate": 0.003}
            experiment |= {"task": small, "data": {"source": "digits"}}
        with tempfile.TemporaryDirectory() as scratch:
            run = pocl.run(experiment, Path(scratch, "run"), ledger=ledger)
            last = run.summary["rounds"][-1]
            trained = [track for track in last["tracks"] if track["members"]]
            if any(track["step"] != task["rounds"] for track in trained):
                raise click.ClickException(f"scenario {number} did not train to the end")
            audit = (pocl.audit(run.folder).fault or "passed") if which == "all" else ""
            lowest = min((track["metrics"]["accuracy"] for track in trained), default=None)
            print(
                f"{number:8}  {len(run.summary['miners']):6}  {len(last['tracks']):6}"
                f"  {last['seconds']:13.2f}  {training_seconds(run.folder):14.2f}"
                f"  {'untrained' if lowest is None else f'{lowest:.1%}':>15}  {audit}",
                flush=True,
            )


if __name__ == "__main__":
    main()
