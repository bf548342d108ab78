"""What the commands that act on a network share: whose key signs, and how amounts are typed."""

from collections.abc import Sequence
from typing import TypeVar

import click
import msgspec

from pocl.documents import Document
from pocl_chaincode.calls import Body, Support
from pocl_chaincode.records import Change, Motion, Outcome, Role
from pocl_chaincode.words import Why
from pocl_learning.errors import BadInput
from pocl_ledger.errors import CallRefused
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_ledger.voting import approval

T = TypeVar("T")

governor_option = click.option(
    "--as",
    "governors",
    multiple=True,
    metavar="GOVERNOR",
    help="Whose approval to give. [default: of each governor whose key is here]",
)


def send(ledger: Ledger, sender: Identity, body: Body) -> Outcome:
    """Send a call that was built from what the user typed."""
    return ledger.require(sender.sign(checked(body)))[0]


def checked(value: T) -> T:
    """Hold a record to its type's limits, which making it does not."""
    return Document("the arguments", Home.default_folder(), msgspec.to_builtins(value)).convert(
        type(value)
    )


def approve(names: Sequence[str], change: Change, *, again: bool = False) -> None:
    """Approve the open motion for a change, or propose it."""
    with Home.find().connect() as ledger:
        support = approval(ledger, checked(change), again=again)
    _vote(names, support)


def vote(names: Sequence[str], motion: Motion, *, agree: bool) -> None:
    _vote(names, Support(motion.change, agree, motion.repeat))


def _vote(names: Sequence[str], support: Support) -> None:
    """Give governors' votes until the motion is decided, and say where it stands."""
    home = Home.find()
    with home.connect() as ledger:
        for governor in (
            map(home.identity, names) if names else home.held_keys(ledger, Role.GOVERNOR)
        ):
            (outcome,) = ledger.send([governor.sign(support)])
            if not (outcome.accepted or outcome.code == Why.NO_CHANGE.code):
                raise CallRefused(outcome)
            verb = "approves" if support.agree else "objects"
            click.echo(f"{governor.name} {verb}: {outcome.note}")
            if outcome.code != Why.PENDING.code:
                break


def read_pairs(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise BadInput(f"{pair!r} must be written as KEY=VALUE")
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
