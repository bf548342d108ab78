"""The contest's model beside FedAvg's and tuned FedAvgM's.

    python experiments/accuracy.py rounds --mnist mnist.npz
    python experiments/accuracy.py harder --mnist mnist.npz --cifar10 FILE --turbofan FILE
    python experiments/accuracy.py hospitals --heart FOLDER --seeds 10
    python experiments/accuracy.py methods --mnist mnist.npz --turbofan FILE

Each prints one table of docs/learning.md. A row whose data is not given is left out.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from contenders import play, play_tables
from trials import Trial, deal_to_ten, make_parser, name_split, play_all, print_table, run_script

ALPHAS = (0, 0.5, 0.1)
MOMENTA = (0.5, 0.7)
"""FedAvgM is shown with whichever of these ends best, on the test set itself. 0.9 never did."""


def print_rounds(options: argparse.Namespace) -> None:
    at = sorted({min(round, options.rounds) for round in (5, 10, options.rounds)})
    rows = {
        name_split(alpha): _trial(options, deal_to_ten(options.mnist, alpha))
        | {"at": at, "own mix": True}
        for alpha in ALPHAS
    }
    mean = _play_seeds(play, [t for row in rows.values() for t in _contenders(row)], options)
    print_table(
        ["split", "", *(f"round {round}" for round in at), "error on a site's own mix"],
        (
            [name, who, *map(_percent, mean(trial, "scores")), _percent(mean(trial, "own mix"))]
            for name, row in rows.items()
            for who, trial in _choose(row, lambda t: mean(t, "scores")[-1]).items()
        ),
        words=2,
    )


def print_harder(options: argparse.Namespace) -> None:
    rows = dict(_list_harder(options))
    mean = _play_seeds(play, [t for row in rows.values() for t in _contenders(row)], options)

    def describe(name: str) -> list[str]:
        chosen = _choose(rows[name], lambda trial: mean(trial, "scores")[-1])
        show = "{:.3f}".format if name.startswith("turbofan") else _percent
        figures = [show(mean(trial, "scores")[-1]) for trial in chosen.values()]
        return [name, *figures, str([*chosen.values()][-1]["momentum"])]

    print_table(["", "pocl", "FedAvg", "FedAvgM", "its momentum"], map(describe, rows))


def print_hospitals(options: argparse.Namespace) -> None:
    tables = sorted(options.heart.glob("*.csv"))
    row = {"tables": list(map(str, tables)), "label": "disease", "task": _task(options)}
    alone = row | {"alone": True}
    mean = _play_seeds(play_tables, [*_contenders(row), alone], options)
    chosen = _choose(row, lambda trial: mean(trial).mean()) | {"each alone": alone}
    print_table(
        ["", *(table.stem for table in tables), "mean"],
        ([who, *map(_percent, [*mean(t), mean(t).mean()])] for who, t in chosen.items()),
    )


def print_methods(options: argparse.Namespace) -> None:
    rows = {name_split(a): _trial(options, deal_to_ten(options.mnist, a)) for a in ALPHAS}
    rows |= dict(_list_harder(options))
    rows = {name: rows[name] for name in options.only or rows}
    trials = {
        method: [_with_task(row, aggregation=_read_method(method)) for row in rows.values()]
        for method in options.methods
    }
    mean = _play_seeds(play, [trial for some in trials.values() for trial in some], options)
    print_table(
        ["method", *rows],
        (
            [f"`{m}`", *(_percent(mean(t, "scores")[-1]) for t in some)]
            for m, some in trials.items()
        ),
    )


def _list_harder(options: argparse.Namespace) -> Iterator[tuple[str, Trial]]:
    if options.mnist:
        for epochs in (5, 20):
            for alpha in ALPHAS:
                trial = _trial(options, deal_to_ten(options.mnist, alpha), epochs=epochs)
                yield f"{name_split(alpha)}, {epochs} epochs", trial
        for alpha in ALPHAS:
            trial = _trial(options, deal_to_ten(options.mnist, alpha, large=5))
            yield f"{name_split(alpha)}, sizes 1× and 4×", trial
    for model, source in (("cnn", options.mnist), ("cifar-cnn", options.cifar10)):
        if source:
            rounds = min(options.rounds, 10)
            trial = _trial(options, deal_to_ten(source, 0.3), model=model, rounds=rounds)
            yield f"{model}, Dirichlet 0.3, {rounds} rounds", trial
    if options.turbofan:
        data = {"source": str(options.turbofan), "evaluate": False}
        yield "turbofan, R²", _trial(options, {"data": data, "miners": 10}, model="rul-mlp")


def _task(options: argparse.Namespace) -> Trial:
    return {"rounds": options.rounds}


def _trial(options: argparse.Namespace, dealt: Trial, **changes: object) -> Trial:
    task = _task(options) | changes
    return {"experiment": dealt | {"task": task}, "at": [task["rounds"]]}


def _with_task(trial: Trial, **changes: object) -> Trial:
    experiment = trial["experiment"]
    return trial | {"experiment": experiment | {"task": experiment["task"] | changes}}


def _read_method(text: str) -> Trial:
    """From `fedadam,learning_rate=0.01`."""
    name, *options = text.split(",")
    return {"name": name, **{k: float(v) for k, v in (option.split("=") for option in options)}}


def _contenders(row: Trial) -> list[Trial]:
    return [row, *(row | {"momentum": momentum} for momentum in (0, *MOMENTA))]


def _choose(row: Trial, score: Callable[[Trial], float]) -> dict[str, Trial]:
    contest, fedavg, *others = _contenders(row)
    best = max(others, key=score)
    return {"pocl": contest, "FedAvg": fedavg, f"FedAvgM {best['momentum']}": best}


def _play_seeds(
    play: Callable[[Trial], Any], trials: Sequence[Trial], options: argparse.Namespace
) -> Callable[..., Any]:
    """Answers with a function from a trial, and a part of its result, to the mean over seeds."""

    def seeded(trial: Trial) -> Iterator[Trial]:
        for seed in range(options.seeds):
            if "experiment" in trial:
                yield trial | {"experiment": trial["experiment"] | {"seed": seed}}
            else:
                yield trial | {"seed": seed}

    result = play_all(play, (each for trial in trials for each in seeded(trial)), options)

    def mean(trial: Trial, part: str = "") -> Any:
        return np.mean([result(each)[part] if part else result(each) for each in seeded(trial)], 0)

    return mean


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


TABLES = {
    "rounds": (print_rounds, "mnist"),
    "harder": (print_harder, None),
    "hospitals": (print_hospitals, "heart"),
    "methods": (print_methods, "mnist"),
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("table", choices=TABLES)
    for name in ("mnist", "cifar10", "turbofan", "heart"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--only", nargs="+", metavar="ROW", help="for methods: only these rows")
    defaults = ["nesterov", "fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad"]
    parser.add_argument("--methods", nargs="+", default=defaults, metavar="NAME[,OPTION=VALUE]")
    options = parser.parse_args()
    show, needed = TABLES[options.table]
    if needed and not getattr(options, needed):
        parser.error(f"this table needs --{needed}")
    show(options)


if __name__ == "__main__":
    run_script(main)
