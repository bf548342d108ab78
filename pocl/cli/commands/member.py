"""`pocl member`."""

from pathlib import Path

import click

from pocl.cli import signing
from pocl.cli.output import json_option, print_json, print_table
from pocl.cli.signing import governor_option, read_pairs, send
from pocl_chaincode.calls import Apply, Recover
from pocl_chaincode.records import Admit, Member, Motion, Remove, Role, SetAttributes, SetRecovery
from pocl_chaincode.tables import MEMBER, NETWORK
from pocl_learning.errors import BadInput
from pocl_ledger.home import Home
from pocl_ledger.identity import Identity
from pocl_ledger.members import read_motions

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
    if role == Role.GOVERNOR and organisation:
        _hand_over(home, name, organisation)
    click.echo(f"{name} has applied. Each governor can now run:")
    click.echo(f"  pocl member approve {name} --key {identity.key[:32]}")


@command.command()
@click.argument("name")
@_key_option
@governor_option
def approve(name: str, key: str, governors: tuple[str, ...]) -> None:
    """Approve an application. A majority of governors admits the member."""
    signing.vote(governors, _application(name, key), agree=True)


@command.command()
@click.argument("name")
@_key_option
@governor_option
def reject(name: str, key: str, governors: tuple[str, ...]) -> None:
    """Object to an application."""
    signing.vote(governors, _application(name, key), agree=False)


@command.command()
@click.argument("name")
@click.option(
    "--with-organisation",
    is_flag=True,
    help="For a governor of an organisation that does not exist.",
)
@governor_option
def remove(name: str, with_organisation: bool, governors: tuple[str, ...]) -> None:
    """Approve a member's removal. Its wallet and its rules stay."""
    signing.approve(governors, Remove(name, with_organisation))


@command.command()
@click.argument("name")
@click.option("--key", required=True, help="All of what `pocl member key` printed for it.")
@click.option("--role", type=click.Choice(_ROLES), default="miner", show_default=True)
@click.option("--organisation")
@governor_option
def admit(
    name: str, key: str, role: str, organisation: str | None, governors: tuple[str, ...]
) -> None:
    """Approve a member that has not applied."""
    signing.approve(governors, Admit(Member(name, Role(role), key, organisation)))


@command.command("recovery-key")
@click.argument("organisation")
@click.option("-o", "--output", type=Path, required=True, help="Its file, to be kept offline.")
@governor_option
def recovery_key(organisation: str, output: Path, governors: tuple[str, ...]) -> None:
    """Propose a new recovery key for an organisation, in place of any that it has."""
    identity = Identity(Home.find().network, organisation)
    change = signing.checked(SetRecovery(organisation, identity.key))
    identity.save(output)
    signing.approve(governors, change)


@command.command()
@click.argument("name")
@click.argument("file", metavar="RECOVERY.key", type=Path)
def recover(name: str, file: Path) -> None:
    """Make NAME the governor of the organisation whose recovery key this is, without a vote."""
    home, recovery = Home.find(), Identity.load(file)
    successor = home.identity(name) if name in home.names() else home.new_identity(name)
    with home.connect(successor) as ledger:
        send(ledger, recovery.named(name), Recover(recovery.name, successor.key))
    click.echo(f"{name} is the governor of {recovery.name}.")
    _hand_over(home, name, recovery.name)


@command.command("hand-over")
@click.argument("name")
def hand_over(name: str) -> None:
    """Give a governor's key to its organisation's admin app, which runs from this home."""
    home = Home.find()
    with home.connect(home.identity(name)) as ledger:
        seats = {governor: seat for seat, governor in ledger.need(NETWORK).governors.items()}
    if name not in seats:
        raise BadInput(f"{name} is not a governor; these are: {', '.join(seats)}")
    if not _hand_over(home, name, seats[name]):
        raise SystemExit(1)


@command.command()
@click.argument("name")
@click.argument("pairs", nargs=-1, required=True, metavar="KEY=VALUE...")
@governor_option
def attributes(name: str, pairs: tuple[str, ...], governors: tuple[str, ...]) -> None:
    """Approve new values of a member's attributes. `KEY=` removes one, and the others stay."""
    with Home.find().connect() as ledger:
        values = ledger.need(MEMBER, name).attributes | read_pairs(pairs)
    signing.approve(governors, SetAttributes(name, {k: v for k, v in values.items() if v}))


@command.command("list")
@json_option
def list_members(as_json: bool) -> None:
    """List members and applicants. `pocl wallet balance` lists wallets."""
    with Home.find().connect() as ledger:
        members = [m for m in ledger.rows(MEMBER).values() if m.role != Role.WALLET]
    applicants = [member for member, _ in _applications()]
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


def _hand_over(home: Home, name: str, organisation: str) -> bool:
    from pocl_network.runtimes.table import find_runtime

    if is_done := find_runtime(home.folder).hand_key(home.key_path(name), f"{organisation}-admin"):
        click.echo(f"The admin app of {organisation} has the key of {name}.")
    else:
        click.echo(
            f"The admin app of {organisation} will need {home.key_path(name)}:"
            " copy it into the folder of the key that it has."
        )
    return is_done


def _applications() -> list[tuple[Member, Motion]]:
    with Home.find().connect() as ledger:
        motions = read_motions(ledger).values()
    return [
        (motion.change.member, motion) for motion in motions if isinstance(motion.change, Admit)
    ]


def _application(name: str, key: str) -> Motion:
    found = [motion for m, motion in _applications() if m.name == name and m.key.startswith(key)]
    if not found:
        raise BadInput(f"there is no such application by {name}: see `pocl member list`")
    if len(found) > 1:
        raise BadInput(
            f"there are {len(found)} applications by {name}: ask the applicant for its key and"
            " give --key, or choose one with `pocl settings motions`"
        )
    return found[0]
