"""`pocl wallet`."""

from pathlib import Path

import click

from pocl.cli.inspection import describe_outcome
from pocl.cli.output import json_option, print_json, print_table
from pocl.cli.signing import checked, send
from pocl_chaincode.calls import OpenWallet, Transfer, read_call
from pocl_chaincode.records import Outcome
from pocl_chaincode.tables import MEMBER
from pocl_chaincode.words import show_money
from pocl_ledger.accounts import read_balances
from pocl_ledger.errors import CallRefused, Unavailable
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_service.parsing import read_money
from pocl_submitter.outbox import Outbox


@click.group("wallet")
def command() -> None:
    """Make wallets, and send money. Every member has a wallet under its own name."""


@command.command()
@click.argument("name")
def new(name: str) -> None:
    """Make a key on this machine, and open an empty wallet for it."""
    home = Home.find()
    identity = home.identity(name) if name in home.names() else home.new_identity(name)
    with home.connect(identity) as ledger:
        send(ledger, identity, OpenWallet())
    click.echo(f"Opened wallet {name}. Its key is {home.key_path(name)}: keep a copy.")


@command.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@json_option
def balance(names: tuple[str, ...], as_json: bool) -> None:
    """Show what wallets can spend: those whose keys are here, unless some are named."""
    home = Home.find()
    balances: dict[str, int] = {}
    if not names:
        balances = dict.fromkeys(home.names(), 0)
        balances |= {member.name: money for member, money in home.read_wallets()}
    for name in names:
        # A wallet's own key may read its balance, though perhaps nothing else.
        with home.connect(home.identity(name) if name in home.names() else None) as ledger:
            ledger.need(MEMBER, name)
            balances |= read_balances(ledger, name)
    if as_json:
        print_json(balances)
    else:
        print_table(["wallet", "balance"], ([n, show_money(b)] for n, b in balances.items()))


@command.command("send")
@click.argument("sender", metavar="FROM")
@click.argument("to")
@click.argument("amount")
@json_option
def send_money(sender: str, to: str, amount: str, as_json: bool) -> None:
    """Send money. It is reserved at once, and arrives with a block.

    If no answer comes, run the same command again: it sends the same call, which counts once.
    """
    home = Home.find()
    identity, transfer = home.identity(sender), checked(Transfer(to, read_money(amount)))
    path, call = _saved_call(Outbox(home.folder / "payments"), identity, transfer)
    with home.connect(identity) as ledger:
        outcome = _deliver(ledger, call)
    path.unlink(missing_ok=True)
    if not outcome.accepted:
        raise CallRefused(outcome)
    if as_json:
        print_json(describe_outcome(outcome))
    else:
        click.echo(f"Sent {show_money(transfer.amount)} from {sender} to {to}: call {outcome.id}")
        click.echo("It arrives with a block, once a round has taken it from the pool.")


def _saved_call(outbox: Outbox, identity: Identity, transfer: Transfer) -> tuple[Path, bytes]:
    for path, (call,) in outbox.left_over():
        if (earlier := read_call(call)).sender == identity.name and earlier.body == transfer:
            click.echo("Sending the unanswered call of an earlier try again.", err=True)
            return path, call
    call = identity.sign(transfer)
    return outbox.save([call]), call


def _deliver(ledger: Ledger, call: bytes) -> Outcome:
    try:
        (outcome,) = ledger.send([call])
        if outcome.status == "busy":
            raise Unavailable(outcome.note)
    except Unavailable as error:
        raise Unavailable(f"{error}. Run the same command again: it cannot pay twice") from None
    return outcome
