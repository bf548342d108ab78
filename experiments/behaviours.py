"""What each dishonest behaviour gains, and what more data earns.

    python experiments/behaviours.py mnist.npz

prints the table of docs/threat-model.md. Ten miners hold 600 records each, and five win a round.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from contenders import play
from trials import Trial, deal_to_ten, make_parser, name_split, play_all, print_table, run_script

from pocl.behaviours import BEHAVIOURS

Column = tuple[float, str]
"""A split's alpha, and a way of judging."""


def list_trials(
    options: argparse.Namespace, column: Column, behaviour: str = "honest", count: int = 0
) -> list[Trial]:
    """One for each seed. The first `count` miners behave so, or if honest, the last have 4×."""
    alpha, judging = column
    dealt = deal_to_ten(options.data, alpha, large=count if behaviour == "honest" else 0)
    dealt["miners"] = dealt["miners"][-options.miners :]
    for miner in dealt["miners"][:count]:
        miner["behaviour"] = behaviour
    for number in range(10, options.miners):
        dealt["miners"].append({"name": f"m{number + 1}"})
    task = {"rounds": options.rounds, "judging": judging, "protocol": options.protocol}
    task |= {"deadline": 0.1, "winners": options.winners}
    return [
        {"experiment": dealt | {"task": task, "seed": seed}, "at": [options.rounds]}
        for seed in range(options.seeds)
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("data", type=Path, help="MNIST as an .npz file")
    parser.add_argument("--protocol", choices=("pocl", "paper"), default="pocl")
    parser.add_argument("--alphas", nargs="+", type=float, default=[0, 0.5, 0.1], help="0 is IID")
    parser.add_argument("--judgings", nargs="+", default=["records", "models"])
    parser.add_argument("--behaviours", nargs="+", choices=list(BEHAVIOURS), default=BEHAVIOURS)
    parser.add_argument("--miners", type=int, default=10)
    parser.add_argument("--winners", type=int, default=5)
    options = parser.parse_args()
    columns = list(product((alpha or 0 for alpha in options.alphas), options.judgings))
    few, many = max(1, options.miners // 5), options.miners * 2 // 5
    rows = [(name, few) for name in options.behaviours if name != "honest"]
    rows += [(name, many) for name, _ in rows if name.endswith("bloc") and many > few]
    sizes = [("honest", 5)] if "honest" in options.behaviours and options.miners == 10 else []
    cells = product(columns, [("honest", 0), *rows, *sizes])
    result = play_all(play, (t for c, row in cells for t in list_trials(options, c, *row)), options)

    def runs(column: Column, *row: Any) -> list[dict[str, Any]]:
        return list(map(result, list_trials(options, column, *row)))

    def earned(some: list[dict[str, Any]], who: slice) -> float:
        return float(sum(sum(run["rewards"][who]) for run in some))

    def show(some: list[dict[str, Any]], pay: float, against: float) -> str:
        ratio = f"{pay / against:.2f}×" if against else "–"
        return f"{ratio} ({100 * fmean(run['scores'][0] for run in some):.1f})"

    def compare(column: Column, behaviour: str, count: int) -> str:
        some, who = runs(column, behaviour, count), slice(count)
        if behaviour == "honest" and count:
            return show(some, earned(some, slice(count, None)), earned(some, who))
        who = slice(count or None)
        return show(some, earned(some, who), earned(runs(column), who))

    names = {("honest", 0): "all honest", ("honest", 5): "4× the data, against 1×"}
    print_table(
        ["", *(f"{name_split(alpha)}, {judging}" for alpha, judging in columns)],
        (
            [names.get(row, "{1} `{0}`".format(*row)), *(compare(c, *row) for c in columns)]
            for row in [("honest", 0), *rows, *sizes]
        ),
    )


if __name__ == "__main__":
    run_script(main)
