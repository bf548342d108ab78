"""`pocl settings`."""

import click
import msgspec

from pocl.cli import signing
from pocl.cli.output import json_option, print_json, print_table
from pocl.cli.signing import governor_option, read_pairs
from pocl_chaincode.calls import Withdraw
from pocl_chaincode.encoding import Options, encode
from pocl_chaincode.records import Issue, Motion, SetSettings
from pocl_chaincode.tables import MOTION, NETWORK
from pocl_chaincode.words import show_money
from pocl_learning.errors import BadInput
from pocl_ledger.home import Home
from pocl_ledger.members import read_motions
from pocl_service.parsing import read_money, read_setting


@click.group("settings")
def command() -> None:
    """Show and change what a majority of governors decides."""


@command.command()
@json_option
def show(as_json: bool) -> None:
    """Show the settings in force."""
    with Home.find().connect() as ledger:
        settings = ledger.need(NETWORK).settings
    if as_json:
        print_json(settings)
        return
    values = msgspec.to_builtins(settings) | {"reward_rate": show_money(settings.reward_rate)}
    values |= {f"deadlines.{phase}": seconds for phase, seconds in values.pop("deadlines").items()}
    print_table(["setting", "value"], values.items())


@command.command("set")
@click.argument("pairs", nargs=-1, required=True, metavar="KEY=VALUE...")
@governor_option
def set_values(pairs: tuple[str, ...], governors: tuple[str, ...]) -> None:
    """Approve a change, such as `winners=3 deadlines.propose=600`."""
    changes: Options = {key: read_setting(key, text) for key, text in read_pairs(pairs).items()}
    signing.approve(governors, SetSettings(changes))


@command.command()
@click.argument("wallet")
@click.argument("amount")
@click.option("--again", is_flag=True, help="Even if the same issue has passed before.")
@governor_option
def issue(wallet: str, amount: str, again: bool, governors: tuple[str, ...]) -> None:
    """Approve new money for a wallet."""
    signing.approve(governors, Issue(wallet, read_money(amount)), again=again)


@command.command()
@click.option("--decided", is_flag=True, help="List those that are over instead.")
@json_option
def motions(decided: bool, as_json: bool) -> None:
    """List the changes that wait for a majority."""
    with Home.find().connect() as ledger:
        found = read_motions(ledger, decided=decided)
    if as_json:
        print_json(found)
        return
    print_table(
        ["id", "status", "proposer", "for", "against", "change"],
        (
            [key, m.status, m.proposer, m.supporters, m.opponents, encode(m.change).decode()]
            for key, m in found.items()
        ),
    )


@command.command()
@click.argument("motion")
@governor_option
def approve(motion: str, governors: tuple[str, ...]) -> None:
    """Approve a waiting change, by its id."""
    signing.vote(governors, _find(motion), agree=True)


@command.command()
@click.argument("motion")
@governor_option
def reject(motion: str, governors: tuple[str, ...]) -> None:
    """Object to a waiting change, by its id."""
    signing.vote(governors, _find(motion), agree=False)


@command.command()
@click.argument("motion")
def withdraw(motion: str) -> None:
    """Take back a waiting change. The key of the governor who proposed it must be here."""
    home, proposer = Home.find(), _find(motion).proposer
    if proposer not in home.names():
        raise BadInput(f"only {proposer} may withdraw it, and that key is not here: reject it")
    with home.connect() as ledger:
        signing.send(ledger, home.identity(proposer), Withdraw(motion))
    click.echo(f"Withdrew motion {motion}.")


def _find(id: str) -> Motion:
    with Home.find().connect() as ledger:
        motion = ledger.get(MOTION, id) if id.isascii() and id.isalnum() else None
    if motion is None:
        raise BadInput(f"there is no motion {id}: see `pocl settings motions`")
    return motion
