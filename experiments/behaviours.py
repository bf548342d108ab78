"""What each dishonest behaviour gains, under the default protocol and under the paper's.

    python experiments/behaviours.py mnist.npz

prints the tables of docs/threat-model.md. Ten miners hold 600 records each, and five win a round.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pocl
from pocl.behaviours import BEHAVIOURS

MINERS = 10
SPLITS = ("iid", "dirichlet")
LAST_ROUNDS = 3
"""On skewed data accuracy swings from round to round, so it is the mean of this many."""


class Setting(NamedTuple):
    protocol: str
    split: str
    behaviour: str
    dishonest: int
    rounds: int
    seed: int


def play(data: Path, setting: Setting) -> dict[str, Any]:
    """One run's accuracy, and each miner's seats and rewards."""
    miners = [
        {"name": f"m{n}", "behaviour": setting.behaviour if n <= setting.dishonest else "honest"}
        for n in range(1, MINERS + 1)
    ]
    task = {"model": "mlp", "judging": "records", "winners": 5, "deadline": 0.1}
    experiment = {
        "seed": setting.seed,
        "task": task | {"protocol": setting.protocol, "rounds": setting.rounds},
        "data": {"source": data, "split": setting.split, "alpha": 0.5, "samples": 600},
        "miners": miners,
        "transfers": 0,
    }
    with tempfile.TemporaryDirectory() as folder:
        summary = pocl.run(experiment, Path(folder) / "run").summary
    last = [round["tracks"][0]["metrics"] for round in summary["rounds"][-LAST_ROUNDS:]]
    totals = [summary["miners"][miner["name"]] for miner in miners]
    return {
        "accuracy": statistics.fmean(metrics["accuracy"] for metrics in last),
        "seats": [total["wins"] for total in totals],
        "rewards": [total["reward"] for total in totals],
    }


class Results:
    """Each run is played once. With a file, finished runs outlast an interruption."""

    def __init__(self, data: Path, file: Path | None) -> None:
        self._data, self._file = data, file
        lines = file.read_text().splitlines() if file and file.exists() else []
        self._known = {Setting(*key): result for key, result in map(json.loads, lines)}

    def get(self, setting: Setting) -> dict[str, Any]:
        if setting.behaviour == "honest":
            setting = setting._replace(dishonest=0)
        if setting not in self._known:
            print(*setting, file=sys.stderr)
            self._known[setting] = play(self._data, setting)
            if self._file:
                with self._file.open("a") as out:
                    print(json.dumps([setting, self._known[setting]]), file=out)
        return self._known[setting]


def describe(results: Results, settings: Sequence[Setting]) -> list[str]:
    """The dishonest miners' figures over all seeds, against theirs when all are honest."""
    count = settings[0].dishonest
    runs = [results.get(setting) for setting in settings]
    controls = [results.get(setting._replace(behaviour="honest")) for setting in settings]

    def total(some: list[dict[str, Any]], what: str, first: int = MINERS) -> float:
        return float(sum(sum(run[what][:first]) for run in some))

    earned, honestly = total(runs, "rewards", count), total(controls, "rewards", count)
    return [
        f"{total(runs, 'seats', count) / total(runs, 'seats'):.0%}",
        f"{earned / total(runs, 'rewards'):.0%}",
        f"{earned / honestly:.2f}×" if honestly else "–",
        f"{statistics.fmean(run['accuracy'] for run in runs):.1%}",
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="MNIST as an .npz file")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--protocols", nargs="+", choices=("pocl", "paper"))
    parser.add_argument("--behaviours", nargs="+", choices=list(BEHAVIOURS))
    parser.add_argument("--keep", type=Path, help="a file that keeps finished runs, to resume from")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    results = Results(options.data, options.keep)
    rows = [(name, 2) for name in options.behaviours or BEHAVIOURS]
    rows += [("bloc", 4)] if ("bloc", 2) in rows else []
    figures = ("seats", "rewards", "pay", "accuracy")
    heads = [f"{split} {figure}" for split, figure in product(SPLITS, figures)]
    for protocol in options.protocols or ("pocl", "paper"):
        print(f"\n`protocol: {protocol}`\n\n| behaviour | {' | '.join(heads)} |")
        print("|---" + "|--:" * len(heads) + "|")
        for name, count in rows:
            cells = [f"`{name}`" if count == 2 else f"`{name}` of {count}"]
            for split in SPLITS:
                first = Setting(protocol, split, name, count, options.rounds, 0)
                cells += describe(results, [first._replace(seed=s) for s in range(options.seeds)])
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except pocl.BadInput as error:
        print(error, file=sys.stderr)
        sys.exit(2)
