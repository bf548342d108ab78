"""`pocl task`."""

from pathlib import Path

import click

from pocl.cli.output import json_option, print_json, print_table
from pocl.cli.signing import send
from pocl.documents import Document
from pocl_chaincode.calls import CancelTask, ResumeTask
from pocl_chaincode.records import Role
from pocl_chaincode.tables import HEAD, NETWORK, PROGRESS, TASK
from pocl_ledger.home import Home
from pocl_service.wording import explain_pause, name_method

_as_option = click.option(
    "--as", "sender", help="[default: a requester or governor whose key is here]"
)


@click.group("task")
def command() -> None:
    """Submit, list, resume and cancel tasks."""


@command.command()
@click.argument("file", metavar="TASK.yaml", type=Path)
@click.option("--name", help="[default: the file's `name`, or its own]")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting.")
@_as_option
def submit(file: Path, name: str | None, overrides: tuple[str, ...], sender: str | None) -> None:
    """Queue a task. Its file is an experiment's `seed`, `task` and `data`."""
    from pocl.experiments.experiment import refuse_experiment_keys
    from pocl.tasks.submitting import submit_task

    document = Document.read(file)
    document.override([*overrides, *([f"name={name}"] if name else [])])
    refuse_experiment_keys(document)
    home = Home.find()
    with home.connect() as ledger:
        roles = Role.REQUESTER, Role.GOVERNOR
        requester = home.identity(sender) if sender else home.held_keys(ledger, *roles)[0]
    with home.connect(requester) as ledger:
        task = submit_task(ledger, ledger.artifacts, requester, document)
    click.echo(f"Queued task {task.name}: {task.rounds} rounds, judged by {task.judging}.")
    if task.data is None:
        click.echo("Only miners with their own data take part. `publish: true` would deal yours.")


@command.command("list")
@json_option
def list_tasks(as_json: bool) -> None:
    """List the queue in its order, and then the tasks that are paused or over."""
    with Home.find().connect() as ledger:
        values = ledger.read([HEAD.key()], [TASK.key(), PROGRESS.key()])
        head, tasks, progress = HEAD.pick(values), TASK.rows(values), PROGRESS.rows(values)
        network = ledger.need(NETWORK)
        causes = {name: explain_pause(ledger, each) for name, each in progress.items()}
    rows = [
        {
            "name": name,
            "status": progress[name].status,
            "round": min(progress[name].round, tasks[name].rounds),
            "rounds": tasks[name].rounds,
            "method": name_method(tasks[name], progress[name], network),
            "judging": tasks[name].judging,
            "requester": progress[name].requester,
            "cause": causes[name] or None,
        }
        for name in dict.fromkeys([*(head.queue if head else ()), *tasks])
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        click.echo("There are no tasks: queue one with `pocl task submit`.")


@command.command()
@click.argument("name")
@_as_option
def cancel(name: str, sender: str | None) -> None:
    """End a queued or paused task. Its finished rounds stand."""
    _send_as_requester(CancelTask(name), sender)
    click.echo(f"Cancelled task {name}.")


@command.command()
@click.argument("name")
@_as_option
def resume(name: str, sender: str | None) -> None:
    """Put a paused task at the end of the queue, to go on where it stopped."""
    _send_as_requester(ResumeTask(name), sender)
    click.echo(f"Task {name} is in the queue again.")


def _send_as_requester(body: CancelTask | ResumeTask, sender: str | None) -> None:
    home = Home.find()
    with home.connect() as ledger:
        requester = ledger.need(PROGRESS, ledger.need(TASK, body.name).name).requester
        sender = sender or (requester if requester in home.names() else None)
        identity = home.identity(sender) if sender else home.held_keys(ledger, Role.GOVERNOR)[0]
        send(ledger, identity, body)
