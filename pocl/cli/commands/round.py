"""`pocl round`."""

import time

import click

from pocl.cli.inspection import print_awaited, print_contest, print_round
from pocl.cli.output import json_option, print_json, printable
from pocl_admin.clock import start_round
from pocl_chaincode.records import Phase, Role, Round
from pocl_chaincode.tables import CONTEST, HEAD, PROGRESS, ROUND, contest_row
from pocl_ledger.errors import CallRefused
from pocl_ledger.home import Home
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundWatcher
from pocl_service.wording import explain_pause

_PATIENCE = 1.0
"""Seconds before it says whom a round waits for, and between two such lines."""


@click.group("round")
def command() -> None:
    """Start a round."""


@command.command()
@click.option("--wait", is_flag=True, help="Wait until it is settled, and show its result.")
@click.option("--as", "sender", help="[default: a governor whose key is here]")
@json_option
def start(wait: bool, sender: str | None, as_json: bool) -> None:
    """Open the next round of the task at the head of the queue, unless one is open."""
    home = Home.find()
    with home.connect() as ledger:
        governor = home.identity(sender) if sender else home.held_keys(ledger, Role.GOVERNOR)[0]
        before = ledger.need(HEAD)
        block = before.block
        if not before.open:
            block, outcome = start_round(ledger, governor)
            # A round that started by itself meanwhile serves as well.
            if not outcome.accepted and (block := ledger.need(HEAD).block) == before.block:
                raise CallRefused(outcome)
        round = _await(ledger, block) if wait else ledger.need(ROUND, block)
        contests = CONTEST.rows(
            ledger.read([CONTEST.key(contest_row(block, c)) for c in round.contests])
        )
        void = [contest for contest in contests.values() if contest.phase == Phase.VOID]
        paused = explain_pause(ledger, ledger.need(PROGRESS, round.task)) if wait else ""
    if as_json:
        print_json(round)
    elif wait:
        print_round(round)
        for contest in void:
            print_contest(contest)
    else:
        verb = "is still open" if before.open else "has started"
        click.echo(f"Round {round.number} of task {round.task} {verb}, as block {block}.")
    if paused:
        raise click.ClickException(
            f"task {round.task} is paused: {printable(paused)}. Mend that, and run"
            f" `pocl task resume {round.task}`"
        )


def _await(ledger: Ledger, block: int) -> Round:
    shown: set[object] = set()
    watcher, due = RoundWatcher(ledger), time.monotonic() + _PATIENCE
    while True:
        checkpoint, view = ledger.checkpoint(), watcher.look()
        if view is None or view.round.block != block or not view.head.open:
            return ledger.need(ROUND, block)
        if time.monotonic() >= due:
            due = time.monotonic() + _PATIENCE
            now = {
                (c.id, c.phase, c.waiting, c.deadline): c for c in view.open_contests if c.waiting
            }
            for contest in (contest for key, contest in now.items() if key not in shown):
                print_awaited(contest)
            shown = set(now)
        ledger.events(checkpoint, _PATIENCE)
