"""Records in words, for the command line and the dashboard alike. `parsing` goes the other way."""

from collections import defaultdict
from collections.abc import Sequence

from pocl_chaincode.records import Contest, Network, Phase, Progress, Task
from pocl_chaincode.terms import TERMS, choose_row
from pocl_chaincode.words import explain
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import read_round

_MOST_REASONS = 3
_MOST_NAMES = 5

HOW_SEATS_ARE_WON = (
    "Points are a candidate's mean place, from 0 for the last up to a third at most. They"
    " add to its credit. Those with most credit win, and spend 1. A candidate that is below the"
    " line on three quarters of its ballots is out, and fined."
)


def name_method(task: Task, progress: Progress, network: Network) -> str:
    """How a task's winners were last combined, or would be if it began now."""
    coming = choose_row(network.settings.protocol, progress.format)
    terms = TERMS[progress.eras[-1].protocol if progress.eras else coming]
    return str(task.method.get("name", terms.method))


def explain_void(contest: Contest) -> str:
    """Why a contest was void, with the reasons of those who were absent or disqualified."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    disqualified = contest.verdict.disqualified if contest.verdict else {}
    for name, reason in {**contest.absent, **disqualified}.items():
        names[explain(reason)].append(name)
    # Who had no part in the contest is seldom why it failed.
    said = sorted(names.items(), key=lambda pair: pair[1][0] in contest.sitting_out)
    details = [
        f"{', '.join(some[:_MOST_NAMES])}{' and more' if some[_MOST_NAMES:] else ''}: {reason}"
        for reason, some in said[:_MOST_REASONS]
    ]
    return explain(contest.reason) + (f" ({'; '.join(details)})" if details else "")


def explain_pause(ledger: Ledger, progress: Progress) -> str:
    """Why a task is paused, or "" if it is not."""
    view = read_round(ledger, progress.block) if progress.cause else None
    for contest in view.contests if view else ():
        if contest.phase == Phase.VOID and contest.reason == progress.cause:
            return explain_void(contest)
    return explain(progress.cause)


def show_steps(steps: Sequence[int]) -> str:
    """`1-3, 5` for 1, 2, 3 and 5."""
    spans: list[list[int]] = []
    for step in steps:
        if spans and spans[-1][1] == step - 1:
            spans[-1][1] = step
        else:
            spans.append([step, step])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
