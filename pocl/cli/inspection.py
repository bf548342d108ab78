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
from pocl_chaincode.tally import WHOLE, Standing, read_standings, split_ballot
from pocl_chaincode.words import explain, show_money
from pocl_service.wording import HOW_SEATS_ARE_WON


def show_time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def show_figures(metrics: Mapping[str, Figure]) -> list[str]:
    return [f"{name} {show_figure(value)}" for name, value in show_metrics(metrics).items()]


def describe_outcome(outcome: Outcome) -> dict[str, Any]:
    """For JSON: the code and its values for programs, and the note for people."""
    return msgspec.structs.asdict(outcome) | {"note": outcome.note}


def describe_contest(contest: Contest) -> dict[str, Any]:
    """For JSON: the record, and the standings that follow from it, with 1 for a seat's credit."""
    standings = [
        each._asdict()
        | {"points": each.points / WHOLE, "credit": each.credit / WHOLE, "out": each.is_out}
        for each in read_standings(contest)
    ]
    return msgspec.structs.asdict(contest) | {"standings": standings}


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
    standings = {each.name: each for each in read_standings(contest)}
    places = {name: place for place, name in enumerate(standings, 1)}
    print_table(
        ["place", "miner", "status", "points", "credit", "below the line", "ballot", "withheld"],
        (
            [
                places.get(name),
                name,
                _status(contest, name, standings.get(name)),
                *_show_standing(contest, standings.get(name)),
                f"void: {void[name]}" if name in void else _show_ballot(contest, name),
                contest.roster.get(name),
            ]
            for name in dict.fromkeys(
                [*standings, *contest.roster, *contest.waiting, *contest.absent]
            )
        ),
    )
    if standings and contest.terms.credit:
        click.echo(f"{HOW_SEATS_ARE_WON} A bar marks a ballot's line.")


def _show_standing(contest: Contest, standing: Standing | None) -> list[str]:
    if standing is None:
        return ["", "", ""]
    points = f"{standing.points / WHOLE:.3f}"
    if not contest.terms.credit:
        return [points, "", ""]
    return [points, f"{standing.credit / WHOLE:.3f}", f"{standing.below} of {standing.ballots}"]


def _show_ballot(contest: Contest, judge: str) -> str:
    return " | ".join(", ".join(part) for part in split_ballot(contest, judge) if part)


def _status(contest: Contest, name: str, standing: Standing | None) -> str:
    verdict = contest.verdict
    if verdict and name in verdict.disqualified:
        return f"disqualified: {verdict.disqualified[name]}"
    if verdict and name in verdict.winners:
        return "won"
    if standing and (standing.is_out or standing.in_debt):
        return "out" if standing.is_out else "in debt"
    return "awaited" if name in contest.waiting else explain(contest.absent.get(name, ""))
