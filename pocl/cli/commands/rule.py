"""`pocl rule`."""

from typing import Any, Literal

import click
import msgspec

from pocl.cli.output import json_option, print_json, print_table
from pocl.cli.signing import checked, read_pairs, send
from pocl.experiments.forecast import Forecast, forecast
from pocl_chaincode.calls import AddRule, RevokeRule
from pocl_chaincode.records import Rule, StandingRule
from pocl_chaincode.rules import add_rule, read_miners
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import HEAD, MEMBER, PROGRESS, RULES, TASK
from pocl_chaincode.tracks import find_targets
from pocl_learning.errors import BadInput
from pocl_ledger.home import Home
from pocl_ledger.ledger import Ledger

_TYPES = ["full", "inbound", "outbound", "bidirectional", "partial"]


@click.group("rule")
def command() -> None:
    """Make, list and revoke exclusions. A change takes hold when the next round opens."""


@command.command()
@click.argument("miner")
@click.argument("kind", metavar="TYPE", type=click.Choice(_TYPES))
@click.argument("targets", nargs=-1, metavar="[TARGET|KEY=VALUE]...")
@click.option("--segment", help="For a partial rule: the name of what is withheld.")
@click.option("--from-round", type=click.IntRange(1), default=1, help="[default: the next]")
@click.option("--until-round", type=click.IntRange(1), help="[default: until it is revoked]")
@click.option(
    "--depth", type=click.Choice(["shallow", "deep"]), default="shallow", show_default=True
)
@click.option("--task", help="[default: every task; with rounds, the one now first in the queue]")
@click.option("--dry-run", is_flag=True, help="Only show the tracks and trainings it would cause.")
@json_option
def add(
    miner: str,
    kind: Any,
    targets: tuple[str, ...],
    segment: str | None,
    from_round: int,
    until_round: int | None,
    depth: Literal["shallow", "deep"],
    task: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Make MINER's rule of a TYPE: full, inbound, outbound, bidirectional or partial.

    Targets are miners' names, or attributes such as country=US.
    """
    names = tuple(target for target in targets if "=" not in target)
    attributes = read_pairs([target for target in targets if "=" in target])
    rule = checked(Rule(kind, names, attributes, segment, from_round, until_round, depth, task))
    home = Home.find()
    with home.connect() as ledger:
        if dry_run:
            _print_cost(ledger, miner, rule, as_json)
            return
        made = send(ledger, home.identity(miner), AddRule(rule)).made
        caught = (
            find_targets(miner, rule, read_miners(State(ledger.fetch))[0]) if attributes else names
        )
    if as_json:
        print_json({"id": made, "targets": caught})
        return
    click.echo(f"Made rule {made}.")
    if attributes:
        click.echo(f"It catches {', '.join(caught) or 'nobody yet'}, and any who join and match.")


@command.command()
@click.argument("rule_id", metavar="ID")
def revoke(rule_id: str) -> None:
    """End a rule. Its miner's key must be on this machine."""
    home = Home.find()
    with home.connect() as ledger:
        owner = next((rule.miner for rule in _read_rules(ledger) if rule.id == rule_id), None)
        if owner is None:
            raise BadInput(f"there is no rule {rule_id}: see `pocl rule list`")
        send(ledger, home.identity(owner), RevokeRule(rule_id))
    click.echo(f"Revoked rule {rule_id}.")


@command.command("list")
@click.option("--miner", help="Only this miner's.")
@json_option
def list_rules(miner: str | None, as_json: bool) -> None:
    """List the rules that have not been revoked."""
    with Home.find().connect() as ledger:
        rules = [rule for rule in _read_rules(ledger) if miner in (None, rule.miner)]
    if as_json:
        print_json(
            [{"id": r.id, "miner": r.miner, **msgspec.structs.asdict(r.rule)} for r in rules]
        )
    elif not rules:
        click.echo("There are no rules.")
    else:
        columns = ["id", "miner", "type", "target", "segment", "depth", "task", "from", "until"]
        print_table(columns, map(_row, rules))


def _read_rules(ledger: Ledger) -> list[StandingRule]:
    return [rule for own in ledger.rows(RULES).values() for rule in own]


def _row(standing: StandingRule) -> list[object]:
    rule = standing.rule
    start = max(rule.from_round, standing.made_before)
    return [
        standing.id,
        standing.miner,
        rule.type,
        rule.targets or [f"{key}={value}" for key, value in rule.attributes.items()],
        rule.segment,
        rule.depth,
        rule.task or "all",
        f"round {start} of {standing.made_in}" if start > 1 else "the start",
        rule.until_round and f"round {rule.until_round}",
    ]


def _print_cost(ledger: Ledger, miner: str, rule: Rule, as_json: bool) -> None:
    """Hold the rule's first round, and the one after its last, against the same without it."""
    queue = ledger.need(HEAD).queue
    plain, ruled = State(ledger.fetch), State(ledger.fetch)
    try:
        add_rule(ruled, ruled.need(MEMBER, miner), AddRule(rule))
    except Refused as reason:
        raise BadInput(str(reason)) from None
    if not queue:
        raise BadInput("the rule would be accepted, but its cost depends on a task: submit one")
    task = ledger.need(TASK, rule.task or queue[0])
    first = max(rule.from_round, ledger.need(PROGRESS, task.name).round + 1)
    last = min(task.rounds, rule.until_round + 1 if rule.until_round else first + 1)
    rounds = zip(forecast(plain, task, last), forecast(ruled, task, last), strict=True)
    costs = [_cost(*pair) for pair in rounds if pair[0].round >= first]
    if as_json:
        print_json(costs)
    elif not costs:
        click.echo(f"Task {task.name} ends before the rule begins.")
    else:
        rows = [list(track.values()) for track in costs[0]["tracks"]]
        print_table(
            ["members", "primaries"], rows, f"Round {first} of task {task.name} would have:"
        )
        print_table(
            ["round", "tracks", "extra tracks", "trainings", "extra trainings"],
            ([len(v) if isinstance(v, list) else v for v in cost.values()] for cost in costs),
        )


def _cost(plain: Forecast, ruled: Forecast) -> dict[str, Any]:
    return {
        "round": ruled.round,
        "tracks": [{"members": t.members, "primaries": t.primaries} for t in ruled.tracks],
        "extra_tracks": len(ruled.tracks) - len(plain.tracks),
        "trainings": ruled.trainings,
        "extra_trainings": ruled.trainings - plain.trainings,
    }
