"""`pocl member`."""

from pathlib import Path

import click

from pocl.acting import governor_option, read_pairs, send, support
from pocl.output import json_option, print_json, print_table
from pocl_chaincode.calls import Apply
from pocl_chaincode.records import Admit, Remove, Role, SetAttributes
from pocl_chaincode.tables import MEMBER, MOTIONS
from pocl_learning.errors import BadInput
from pocl_ledger.home import Home

_ROLES = [role.value for role in Role if role != Role.WALLET]

_url_option = click.option(
    "--url", "urls", multiple=True, help="An admin app, the first time on this machine."
)
_ca_option = click.option(
    "--ca",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The certificate that vouches for it.",
)
_key_option = click.option(
    "--key", default="", help="The start of the key that the applicant told you."
)


@click.group("member")
def command() -> None:
    """Join a network, and admit or remove members."""


@command.command("key")
@click.argument("name")
@_url_option
@_ca_option
def make_key(name: str, urls: tuple[str, ...], ca: Path | None) -> None:
    """Make a key on this machine, and print its public half. The rest never leaves."""
    home = Home.join(urls, ca) if urls else Home.find()
    click.echo(home.new_identity(name).key)


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(_ROLES), default="miner", show_default=True)
@click.option("--organisation")
@click.option("--attribute", "attributes", multiple=True, metavar="KEY=VALUE")
@_url_option
@_ca_option
def apply(
    name: str,
    role: str,
    organisation: str | None,
    attributes: tuple[str, ...],
    urls: tuple[str, ...],
    ca: Path | None,
) -> None:
    """Ask the governors to admit NAME. Makes its key if there is none yet."""
    application = Apply(Role(role), organisation, read_pairs(attributes))
    home = Home.join(urls, ca) if urls else Home.find()
    identity = home.identity(name) if name in home.names() else home.new_identity(name)
    with home.connect(identity) as ledger:
        send(ledger, identity, application)
    click.echo(f"{name} has applied. Each governor can now run:")
    click.echo(f"  pocl member approve {name} --key {identity.key[:32]}")


@command.command()
@click.argument("name")
@_key_option
@governor_option
def approve(name: str, key: str, governors: tuple[str, ...]) -> None:
    """Approve an application. A majority of governors admits the member."""
    support(governors, _application(name, key))


@command.command()
@click.argument("name")
@_key_option
@governor_option
def reject(name: str, key: str, governors: tuple[str, ...]) -> None:
    """Object to an application."""
    support(governors, _application(name, key), agree=False)


@command.command()
@click.argument("name")
@governor_option
def remove(name: str, governors: tuple[str, ...]) -> None:
    """Approve a member's removal. Its wallet and its rules stay."""
    support(governors, Remove(name))


@command.command()
@click.argument("name")
@click.argument("pairs", nargs=-1, required=True, metavar="KEY=VALUE...")
@governor_option
def attributes(name: str, pairs: tuple[str, ...], governors: tuple[str, ...]) -> None:
    """Approve new values of a member's attributes. `KEY=` removes one, and the others stay."""
    with Home.find().connect() as ledger:
        values = ledger.need(MEMBER, name).attributes | read_pairs(pairs)
    support(governors, SetAttributes(name, {key: value for key, value in values.items() if value}))


@command.command("list")
@json_option
def list_members(as_json: bool) -> None:
    """List members and applicants. `pocl wallet balance` lists wallets."""
    with Home.find().connect() as ledger:
        members = [m for m in ledger.rows(MEMBER).values() if m.role != Role.WALLET]
    applicants = [change.member for change in _applications()]
    if as_json:
        print_json({"members": members, "applicants": applicants})
        return
    print_table(
        ["name", "role", "status", "organisation", "attributes", "key"],
        (
            [
                m.name,
                m.role,
                "applied" if m in applicants else "removed" if m.removed else "member",
                m.organisation,
                [f"{key}={value}" for key, value in m.attributes.items()],
                m.key[:32],
            ]
            for m in (*members, *applicants)
        ),
    )


def _applications() -> list[Admit]:
    with Home.find().connect() as ledger:
        motions = (ledger.get(MOTIONS) or {}).values()
    return [motion.change for motion in motions if isinstance(motion.change, Admit)]


def _application(name: str, key: str) -> Admit:
    found = [a for a in _applications() if a.member.name == name and a.member.key.startswith(key)]
    if not found:
        raise BadInput(f"there is no such application by {name}: see `pocl member list`")
    if len(found) > 1:
        raise BadInput(
            f"there are {len(found)} applications by {name}: ask the applicant for its key and"
            " give --key, or choose one with `pocl settings motions`"
        )
    return found[0]
