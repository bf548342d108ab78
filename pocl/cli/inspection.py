"""The ledger's records, as tables."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from pocl.cli.output import print_table, printable, show_figure
from pocl.experiments.summary import show_metrics
from pocl_chaincode.encoding import Figure
from pocl_chaincode.records import Contest, Outcome, Round
from pocl_chaincode.tally import tally
from pocl_chaincode.words import explain, show_money


def show_time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def show_figures(metrics: Mapping[str, Figure]) -> list[str]:
    return [f"{name} {show_figure(value)}" for name, value in show_metrics(metrics).items()]


def describe_outcome(outcome: Outcome) -> dict[str, Any]:
    """For JSON: the code and its values for programs, and the note for people."""
    return msgspec.structs.asdict(outcome) | {"note": outcome.note}


def print_round(round: Round) -> None:
    if round.settled is None:
        state = "open"
    else:
        seconds = (round.settled - round.opened) / 1000
        state = f"settled in {seconds:.2f} s with {round.transfers:,} transfers"
    click.echo(f"Round {round.number} of task {round.task}, block {round.block}: {state}")
    print_table(
        ["track", "primaries", "winners", "model", "metrics"],
        (
            [
                t.id[:8],
                t.primaries,
                "void" if t.void else t.winners,
                t.model[:12],
                show_figures(t.metrics),
            ]
            for t in round.tracks
        ),
    )
    if round.rewards:
        paid = (f"{name} {show_money(amount)}" for name, amount in round.rewards.items())
        click.echo(f"Rewards: {', '.join(paid)}")
    if round.withdrawn:
        click.echo(f"Withdrawn: {', '.join(round.withdrawn)}")


def print_awaited(contest: Contest) -> None:
    """On standard error, since it is progress and no result."""
    names = printable(contest.waiting[:10]) + (" and more" if contest.waiting[10:] else "")
    place = f"Step {contest.step} of track {contest.track[:8]}"
    click.echo(
        f"{place}: {contest.phase} awaits {names}, until {show_time(contest.deadline)}", err=True
    )


def print_contest(contest: Contest) -> None:
    kind = "Catch-up contest" if contest.catch_up else "Contest"
    title = f"\n{kind} {contest.id[:8]}, step {contest.step} of track {contest.track[:8]}"
    title += f": {contest.phase}" + (f" ({explain(contest.reason)})" if contest.reason else "")
    if contest.waiting:
        title += f", until {show_time(contest.deadline)}"
    if contest.left_out:
        title += f"; left out: {', '.join(contest.left_out)}"
    click.echo(title)
    void = contest.verdict.void_ballots if contest.verdict else {}
    ranking = tally(contest, void) if contest.ballots else []
    places = {name: place for place, name in enumerate(ranking, 1)}
    print_table(
        ["place", "miner", "status", "ballot", "withheld"],
        (
            [
                places.get(name),
                name,
                _status(contest, name),
                f"void: {void[name]}" if name in void else contest.ballots.get(name),
                contest.roster.get(name),
            ]
            for name in dict.fromkeys(
                [*ranking, *contest.roster, *contest.waiting, *contest.absent]
            )
        ),
    )


def _status(contest: Contest, name: str) -> str:
    verdict = contest.verdict
    if verdict and name in verdict.disqualified:
        return f"disqualified: {verdict.disqualified[name]}"
    if verdict and name in verdict.winners:
        return "won"
    return "awaited" if name in contest.waiting else explain(contest.absent.get(name, ""))
