"""`pocl settings`."""

import click
import msgspec

from pocl.acting import governor_option, read_pairs, support
from pocl.output import json_option, print_json, print_table
from pocl_chaincode.money import show_money
from pocl_chaincode.records import Change, Issue, SetSettings
from pocl_chaincode.tables import MOTIONS, NETWORK
from pocl_learning.errors import BadInput
from pocl_ledger.home import Home
from pocl_ledger.typed import read_money, read_setting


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
    support(governors, SetSettings({k: read_setting(k, v) for k, v in read_pairs(pairs).items()}))


@command.command()
@click.argument("wallet")
@click.argument("amount")
@governor_option
def issue(wallet: str, amount: str, governors: tuple[str, ...]) -> None:
    """Approve new money for a wallet."""
    support(governors, Issue(wallet, read_money(amount)))


@command.command()
@json_option
def motions(as_json: bool) -> None:
    """List the changes that wait for a majority."""
    with Home.find().connect() as ledger:
        pending = ledger.get(MOTIONS) or {}
    if as_json:
        print_json(pending)
        return
    print_table(
        ["id", "for", "against", "change"],
        (
            [key, motion.supporters, motion.opponents, msgspec.json.encode(motion.change).decode()]
            for key, motion in pending.items()
        ),
    )


@command.command()
@click.argument("motion")
@governor_option
def approve(motion: str, governors: tuple[str, ...]) -> None:
    """Approve a waiting change, by its id."""
    support(governors, _find(motion))


@command.command()
@click.argument("motion")
@governor_option
def reject(motion: str, governors: tuple[str, ...]) -> None:
    """Object to a waiting change, by its id."""
    support(governors, _find(motion), agree=False)


def _find(motion: str) -> Change:
    with Home.find().connect() as ledger:
        pending = ledger.get(MOTIONS) or {}
    if motion not in pending:
        raise BadInput(f"there is no motion {motion}: see `pocl settings motions`")
    return pending[motion].change
