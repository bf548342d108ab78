"""`pocl round`."""

import click

from pocl.acting import held_keys
from pocl.inspection import print_contest, print_round
from pocl.output import json_option, print_json
from pocl_admin.clock import start_round
from pocl_chaincode.records import Phase, Role, Round
from pocl_chaincode.tables import CONTEST, HEAD, ROUND, contest_row
from pocl_ledger.errors import CallRefused
from pocl_ledger.home import Home
from pocl_ledger.ledger import Ledger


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
        governor = home.identity(sender) if sender else held_keys(home, ledger, Role.GOVERNOR)[0]
        before = ledger.need(HEAD)
        block = before.block
        if not before.open:
            block, outcome = start_round(ledger, governor)
            # A round that started by itself meanwhile serves as well.
            if not outcome.accepted and (block := ledger.need(HEAD).block) == before.block:
                raise CallRefused(outcome)
        round = _await(ledger, block) if wait else ledger.need(ROUND, block)
        contests = ledger.rows(CONTEST, contest_row(block)).values()
        void = [contest for contest in contests if contest.phase == Phase.VOID and contest.base]
    if as_json:
        print_json(round)
    elif wait:
        print_round(round)
        for contest in void:
            print_contest(contest)
    else:
        verb = "is still open" if before.open else "has started"
        click.echo(f"Round {round.number} of task {round.task} {verb}, as block {block}.")


def _await(ledger: Ledger, block: int) -> Round:
    while True:
        checkpoint = ledger.checkpoint()
        round = ledger.need(ROUND, block)
        if round.settled is not None:
            return round
        ledger.events(checkpoint, 20)
