"""`pocl network`."""

import functools
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from pocl.cli.output import json_option, print_json, print_table, printable
from pocl.documents import Document
from pocl_chaincode.tables import TASK
from pocl_ledger.artifacts import sign_submission
from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.client.wire import KEYLESS, Health
from pocl_ledger.errors import LedgerError
from pocl_ledger.home import Home
from pocl_ledger.members import read_current_miners
from pocl_network.errors import NetworkError
from pocl_network.fabric import programs
from pocl_network.fabric.deployment import wait_for
from pocl_network.generation.founding import RECOVERY
from pocl_network.generation.network import hand_out
from pocl_network.generation.services import PASSWORD
from pocl_network.runtimes import Status
from pocl_network.runtimes.logs import merge_logs
from pocl_network.runtimes.processes import ProcessRuntime
from pocl_network.runtimes.table import find_runtime
from pocl_network.spec.description import REQUESTER, Description

if TYPE_CHECKING:
    from pocl.tasks.preparing import Prepared

FIRST_TASK = "digits"

_names = click.argument("names", metavar="[NAME]...", nargs=-1)


@click.group("network")
def command() -> None:
    """Start, inspect, upgrade and stop a network. Its files are in $POCL_HOME (./.pocl)."""


@command.command()
def install() -> None:
    """Download Fabric's programs, unless they are there."""
    click.echo(f"Fabric {programs.VERSION} is in {programs.install()}")


@command.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--ledger", type=click.Choice(["fabric", "embedded"]), help="Default: fabric.")
@click.option("--port", type=int, help="The first port to take, or 0 for any. Default: 7100.")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Like miners=10.")
@click.option("--only", metavar="NAME", multiple=True, help="Start just this process.")
@click.option(
    "--hand-out",
    "apart",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Start nothing, and write a home for each organisation's host.",
)
def up(
    file: Path | None,
    ledger: str | None,
    port: int | None,
    overrides: Sequence[str],
    only: Sequence[str],
    apart: Path | None,
) -> None:
    """Make the network that FILE describes, or a default one, and start what is not running."""
    options = {"ledger": ledger, "port": port}
    overrides = [*overrides, *(f"{k}={v}" for k, v in options.items() if v is not None)]
    if apart:
        homes = hand_out(_describe(file, overrides), apart)
        click.echo("Move each folder to its host, and run `pocl network up` with it as POCL_HOME:")
        click.echo("\n".join(f"  {home}" for home in homes))
        return
    home = Home.default_folder()
    network = find_runtime(home)
    # Only a network of processes is made by this command.
    if only or not isinstance(network, ProcessRuntime):
        network.start(*only)
        return
    if network.layout.plan.exists():
        _require_unchanged(network, file, overrides)
    else:
        network = ProcessRuntime.create(home, _describe(file, overrides))
    if not network.is_whole:
        click.echo("Starting. A majority of the organisations must do the same.", err=True)
    _start(network)
    click.echo(f"The network is up, with its files in {home}.")
    for node in network.nodes.values():
        if node.kind == "admin":
            password = (network.layout.node(node.name) / PASSWORD).read_text().strip()
            click.echo(f"Dashboard of {node.organisation}: {node.url}  password: {password}")
    if any((home / RECOVERY).glob("*.key")):
        click.echo(f"Move the keys in {home / RECOVERY} offline: each can replace a lost governor.")
    if network.is_outdated:
        click.echo("It runs other chaincode than this pocl's: run `pocl network upgrade`.")


@command.command()
@json_option
def status(as_json: bool) -> None:
    """List the processes or containers. Exit 1 unless all are running."""
    nodes = [_ask_admin(node) for node in find_runtime(Home.default_folder()).status()]
    if as_json:
        print_json(nodes)
    else:
        rows = ((node.name, node.state, node.address, node.pid) for node in nodes)
        print_table(("name", "state", "address", "pid"), rows)
        if any(node.state == KEYLESS for node in nodes):
            click.echo("Run `pocl member hand-over NAME` here, with the new governor's key.")
    raise SystemExit(0 if nodes and all(n.state in ("running", "done") for n in nodes) else 1)


@command.command()
@_names
@click.option(
    "-n", "--lines", type=click.IntRange(0, 10**6), default=20, help="Of each. Default: 20."
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing.")
def logs(names: Sequence[str], lines: int, follow: bool) -> None:
    """Print the logs of the named processes or containers, or of all."""
    network = find_runtime(Home.default_folder())
    streams = {
        name: network.read_log(name, lines, follow=follow)
        for name in names or [node.name for node in network.status()]
    }
    for name, line in merge_logs(streams, follow=follow):
        click.echo(f"{name} | {printable(line.expandtabs())}")


@command.command()
def upgrade() -> None:
    """Run this pocl's chaincode and services, over the same state."""
    if find_runtime(Home.default_folder()).upgrade():
        click.echo("The network runs this version.")
    else:
        click.echo("This version is approved here. It counts once a majority have upgraded.")


@command.command()
@_names
@click.option("--kill", is_flag=True, help="End the named processes at once, as a crash would.")
def down(names: Sequence[str], kill: bool) -> None:
    """Stop the named processes, or the whole network. The data stays."""
    home = Home.default_folder()
    network = find_runtime(home)
    if names or kill or network.runs_from(home):
        network.stop(*names, kill=kill)
    else:
        click.echo(f"No network runs from {home}.")


@command.command()
@click.option("--yes", is_flag=True, help="Do not ask.")
def reset(yes: bool) -> None:
    """Stop the network, and remove its ledger, models and keys."""
    home = Home.default_folder()
    network = find_runtime(home)
    if not network.runs_from(home):
        click.echo(f"No network runs from {home}, so nothing was removed.")
        return
    if not yes and sys.stdin.isatty():
        click.confirm(f"Remove the ledger, the models and the keys in {home}?", abort=True)
    network.remove()
    for empty in (*home.iterdir(), home):
        with suppress(OSError):
            empty.rmdir()
    click.echo(f"Removed the network in {home}.")


@command.command("first-task", hidden=True)
def first_task() -> None:
    """Queue the first task, as Docker Compose does once the admin apps are up."""
    home = Home.find()
    with home.connect() as ledger:
        miners = wait_for(read_current_miners, ledger)
    wait_for(_queue_first_task, home, functools.cache(lambda: _prepare_first_task(miners)))


def _describe(
    file: Path | None, overrides: Sequence[str], base: Description | None = None
) -> Description:
    if file:
        document = Document.read(file)
    else:
        document = Document("the network", Path.cwd(), msgspec.to_builtins(base or {}))
    document.override(overrides)
    description = document.convert(Description)
    for place, problem in description.problems():
        document.refuse(place, problem)
    if isinstance(description.miners, int):
        return description
    miners = list(description.miners)
    for index, miner in enumerate(miners):
        if miner.data:
            path = document.locate(miner.data)
            if not path.exists():
                document.refuse(f"miners[{index}].data", f"there is no {path}: check the path")
            miners[index] = replace(miner, data=str(path.resolve()))
    return replace(description, miners=tuple(miners))


def _require_unchanged(
    network: ProcessRuntime, file: Path | None, overrides: Sequence[str]
) -> None:
    made = network.plan.description
    asked = _describe(file, overrides, made) if file or overrides else made
    if changed := [k for k in made.__struct_fields__ if getattr(made, k) != getattr(asked, k)]:
        raise NetworkError(
            f"the network in {network.home} was made with another `{'`, `'.join(changed)}`: start "
            "it as it is with a plain `pocl network up`, remove it with `pocl network reset`, or "
            "set POCL_HOME to a new folder"
        )


def _ask_admin(node: Status) -> Status:
    """An admin app can run and yet be unable to act."""
    if node.state == "running" and node.name.endswith("-admin"):
        with suppress(LedgerError), closing(Endpoint(node.address, Home.find().ca)) as admin:
            if admin.ask(Health, "GET", "/health").status == KEYLESS:
                return replace(node, state=KEYLESS)
    return node


def _start(network: ProcessRuntime) -> None:
    """Start the network, and queue its first task unless that was done before."""
    description, queued = network.plan.description, network.layout.root / "first-task-queued"
    miners = [miner.name for miner in description.miner_entries if not miner.data]
    holds_requester = network.plan.organisations[0] in network.organisations
    if queued.exists() or not (description.first_task and miners and holds_requester):
        network.start()
        return
    # Loading TensorFlow takes longer than all the rest.
    with ThreadPoolExecutor(1) as pool:
        preparing = pool.submit(_prepare_first_task, miners)
        network.start()
        wait_for(_queue_first_task, Home.find(network.home), preparing.result)
    queued.touch()


def _prepare_first_task(miners: Sequence[str]) -> "Prepared":
    from pocl.tasks.preparing import TaskFile, TaskSection, prepare_task

    file = TaskFile(task=TaskSection(rounds=20, epochs=3, learning_rate=0.003))
    document = Document("the first task", Path.cwd())
    return prepare_task(file, document, FIRST_TASK, dict.fromkeys(miners, 1.0))


def _queue_first_task(home: Home, prepare: Callable[[], "Prepared"]) -> None:
    requester = home.identity(REQUESTER)
    with home.connect(requester) as ledger:
        if ledger.get(TASK, FIRST_TASK) is None:
            prepared = prepare()
            task, contents = prepared.task, prepared.artifacts
            ledger.require(sign_submission(ledger.artifacts, requester, task, contents))
