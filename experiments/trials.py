"""What the scripts that print the docs' tables share: playing many runs, each once."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from pocl import BadInput

Trial = dict[str, Any]
"""All that one run follows from, as JSON."""


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--seeds", type=_positive, default=3)
    parser.add_argument("--rounds", type=_positive, default=20)
    parser.add_argument("--jobs", type=_positive, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--keep", type=Path, help="a file that keeps finished runs, to resume from")
    return parser


def run_script(main: Callable[[], None]) -> None:
    """Bad input ends in its message and exit 2, as it does for a command."""
    try:
        main()
    except BadInput as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def play_all(
    play: Callable[[Trial], Any], trials: Iterable[Trial], options: argparse.Namespace
) -> Callable[[Trial], Any]:
    """Play those that are not kept, and answer with a function from a trial to its result."""
    file = options.keep
    lines = file.read_text().splitlines() if file and file.exists() else []
    known = {_key(trial): result for trial, result in map(json.loads, lines)}
    wanted = {_key(trial): trial for trial in trials if _key(trial) not in known}
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        futures = {pool.submit(play, trial): key for key, trial in wanted.items()}
        try:
            for count, future in enumerate(as_completed(futures), 1):
                key = futures[future]
                known[key] = future.result()
                print(f"{count} of {len(wanted)} runs", end="\r", file=sys.stderr)
                if file:
                    with file.open("a") as out:
                        print(json.dumps([wanted[key], known[key]]), file=out)
        finally:
            pool.shutdown(cancel_futures=True)
    return lambda trial: known[_key(trial)]


def deal_to_ten(source: Path, alpha: float, *, large: int = 0, samples: int = 600) -> Trial:
    """Ten miners, of which the last `large` have 4× the records. An alpha of 0 deals IID."""
    split = {"split": "dirichlet", "alpha": alpha} if alpha else {}
    return {
        "data": {"source": str(source), "samples": samples, "evaluate": False, **split},
        "miners": [{"name": f"m{n + 1}", "share": 4 if n >= 10 - large else 1} for n in range(10)],
        "transfers": 0,
    }


def name_split(alpha: float) -> str:
    return f"Dirichlet {alpha}" if alpha else "IID"


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> None:
    """In Markdown. The first `words` columns hold text, and the others numbers."""
    print(f"\n| {' | '.join(heads)} |\n" + "|---" * words + "|--:" * (len(heads) - words) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def _key(trial: Trial) -> str:
    return json.dumps(trial, sort_keys=True)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)
