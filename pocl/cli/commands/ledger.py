"""`pocl ledger`. In JSON, records are as the ledger has them: money in millionths."""

import itertools

import click
import msgspec

from pocl.cli.inspection import (
    describe_contest,
    describe_outcome,
    print_contest,
    print_round,
    show_figures,
    show_time,
)
from pocl.cli.output import json_option, print_json, print_table, printable
from pocl.ledger_source import open_source
from pocl_chaincode.records import Round
from pocl_chaincode.tables import HEAD, OUTCOME, ROUND
from pocl_chaincode.words import show_money
from pocl_ledger.accounts import find_transfer, read_supply, read_transfers
from pocl_ledger.errors import NotFound
from pocl_ledger.ledger import Ledger
from pocl_ledger.lineages import (
    MIN_PREFIX,
    calculate_influence,
    find_block,
    find_model,
    read_latest_round,
    read_lineage,
)
from pocl_ledger.views import read_round
from pocl_service.wording import show_steps

_from_option = click.option(
    "--from", "where", metavar="DIR|URL", help="[default: the network in $POCL_HOME]"
)
_NUMBER = click.IntRange(1, 10**9)


@click.group("ledger")
def command() -> None:
    """Inspect a network's ledger, or a run's with --from."""


@command.command()
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option("--before", type=_NUMBER, help="Only blocks with lower numbers.")
@_from_option
@json_option
def blocks(limit: int, before: int | None, where: str | None, as_json: bool) -> None:
    """List the latest blocks."""
    with open_source(where) as source:
        head = source.ledger.need(HEAD)
        end = min(head.block + (not head.open), before or head.block + 1)
        keys = [ROUND.key(number) for number in range(max(1, end - limit), end)]
        rounds = list(ROUND.rows(source.ledger.read(keys)).values())
    if as_json:
        print_json(rounds)
    elif not rounds:
        click.echo("There are no blocks yet: `pocl round start` makes one.")
    else:
        print_table(
            ["block", "task", "round", "settled", "transfers", "amount", "rewards", "winners"],
            map(_block_row, rounds),
        )


@command.command()
@click.argument("number", type=_NUMBER, required=False)
@click.option("--limit", type=click.IntRange(1), help="[default: 20 in a table, all in JSON]")
@click.option("--skip", type=click.IntRange(0), default=0)
@_from_option
@json_option
def block(
    number: int | None, limit: int | None, skip: int, where: str | None, as_json: bool
) -> None:
    """Show a block and its transfers: the latest, without NUMBER."""
    with open_source(where) as source:
        round = _find_block(source.ledger, number)
        transfers = read_transfers(source.ledger, round, skip, limit or (None if as_json else 20))
    if as_json:
        payments = [{"place": key, **msgspec.structs.asdict(t)} for key, t in transfers.items()]
        print_json({**msgspec.structs.asdict(round), "payments": payments})
        return
    print_round(round)
    if transfers:
        rows = ([key, t.sender, t.to, show_money(t.amount)] for key, t in transfers.items())
        print_table(["transfer", "from", "to", "amount"], rows)
    if more := max(0, round.transfers - skip - len(transfers)):
        click.echo(f"{more:,} more: see --limit and --skip.")


@command.command()
@click.argument("call_id", metavar="ID")
@_from_option
@json_option
def call(call_id: str, where: str | None, as_json: bool) -> None:
    """Show what became of a call. The start of its id is enough."""
    with open_source(where) as source:
        found = source.ledger.rows(OUTCOME, call_id.lower()) if len(call_id) >= MIN_PREFIX else {}
        outcome = found[_only(list(found), "call", call_id)]
        values = describe_outcome(outcome)
        if outcome.kind == "transfer" and outcome.accepted:
            payment, number = find_transfer(source.ledger, outcome)
            values |= {"to": payment.to, "amount": payment.amount, "block": number}
    if as_json:
        print_json(values)
        return
    if "amount" in values:
        values["amount"] = show_money(values["amount"])
        values["block"] = values["block"] or "none yet: it waits in the pool"
    for name, value in values.items():
        if name not in ("made", "code", "values"):
            click.echo(f"{name:7} {printable(value)}")


@command.command("round")
@click.argument("number", type=_NUMBER, required=False)
@click.option("--task", help="[default: that of the latest round]")
@_from_option
@json_option
def show_round(number: int | None, task: str | None, where: str | None, as_json: bool) -> None:
    """Show a task's round, with its contests and ballots: the latest, without NUMBER."""
    with open_source(where) as source:
        latest = read_latest_round(source.ledger, task)
        block = find_block(source.ledger, latest.task, number) if number else latest.block
        view = read_round(source.ledger, block)
    assert view is not None
    if as_json:
        contests = [describe_contest(contest) for contest in view.contests]
        print_json({**msgspec.structs.asdict(view.round), "contests": contests})
        return
    print_round(view.round)
    for contest in view.contests:
        print_contest(contest)


@command.command()
@click.argument("digest", metavar="HASH")
@_from_option
@json_option
def model(digest: str, where: str | None, as_json: bool) -> None:
    """Show a model's lineage: who has influenced it, when, and with what withheld."""
    with open_source(where) as source:
        found = find_model(source.ledger, digest.lower())
        digest = _only(list(found), "model", digest)
        lineages = [read_lineage(source.ledger, contest) for contest in found[digest]]
    if as_json:
        told = [{"steps": steps[1:], "influence": calculate_influence(steps)} for steps in lineages]
        print_json({"model": digest, "lineages": told})
        return
    click.echo(f"Model {digest}")
    if len(lineages) > 1:
        click.echo(f"{len(lineages)} lineages came to these same weights.")
    for steps in lineages:
        last = steps[-1]
        facts = [f"step {last.step} of task {last.task}", *show_figures(last.model.metrics)]
        click.echo()
        print_table(
            ["miner", "took part in steps", "won steps", "withheld"],
            (
                [part.miner, show_steps(part.steps), show_steps(part.wins), part.withheld]
                for part in calculate_influence(steps)
            ),
            f"Track {last.track[:8]}, {', '.join(facts)}",
        )
        for round, links in itertools.groupby(steps[1:], lambda link: link.round):
            if late := [link.step for link in links if link.step < round]:
                click.echo(f"Played to catch up in round {round}: steps {show_steps(late)}")
        for miner in sorted({miner for link in steps for miner in link.left_out}):
            missed = show_steps([link.step for link in steps if miner in link.left_out])
            click.echo(f"{miner} had left or been barred, and is left out of steps {missed}")


@command.command()
@_from_option
@json_option
def supply(where: str | None, as_json: bool) -> None:
    """Show the money issued, and where it is."""
    with open_source(where) as source:
        found = read_supply(source.ledger)
    if as_json:
        print_json(found)
        return
    amounts = [show_money(amount) for amount in (found.issued, found.balances, found.reserved)]
    print_table(
        ["issued", "balances", "reserved", "transfers waiting", "transfers settled"],
        [[*amounts, f"{found.waiting:,}", f"{found.settled:,}"]],
    )


@command.command()
@click.option("--after", metavar="CHECKPOINT", help='[default: now; "" is the very start]')
@click.option("--count", type=click.IntRange(1), help="Stop after this many transactions.")
@_from_option
@json_option
def follow(after: str | None, count: int | None, where: str | None, as_json: bool) -> None:
    """Print each transaction as it takes effect. With --json, one object a line."""
    with open_source(where) as source:
        checkpoint = source.ledger.checkpoint() if after is None else after
        while count != 0:
            for event in source.ledger.events(checkpoint, 20)[:count]:
                checkpoint, count = event.checkpoint, count and count - 1
                if as_json:
                    outcomes = list(map(describe_outcome, event.outcomes))
                    click.echo(
                        msgspec.json.encode({"checkpoint": checkpoint, "outcomes": outcomes})
                    )
                    continue
                lines = (
                    f"{checkpoint:>8}  {o.id[:12]}  {o.status:8}  {o.kind} by {o.sender}  {o.note}"
                    for o in event.outcomes
                )
                click.echo("\n".join(printable(line.rstrip()) for line in lines))


def _find_block(ledger: Ledger, number: int | None) -> Round:
    head = ledger.need(HEAD)
    settled = head.block - head.open
    if not 0 < (number or settled) <= settled:
        raise NotFound(f"there is no such block: the ledger has {settled}")
    return ledger.need(ROUND, number or settled)


def _block_row(round: Round) -> list[object]:
    return [
        round.block,
        round.task,
        round.number,
        show_time(round.settled or 0),
        f"{round.transfers:,}",
        show_money(round.amount),
        show_money(sum(round.rewards.values())),
        list(round.seats),
    ]


def _only(found: list[str], what: str, prefix: str) -> str:
    if len(prefix) < MIN_PREFIX or len(found) > 1:
        raise NotFound(f"{prefix!r} does not single out a {what}: give more of its hash")
    if not found:
        raise NotFound(f"the ledger has no {what} {prefix}")
    return found[0]
