"""The `pocl` command. Each subcommand is `command` in its module of `pocl.cli.commands`."""

import atexit
import errno
import gc
import importlib
from typing import Any

import click

from pocl_learning.errors import BadInput
from pocl_ledger.errors import CallRefused, LedgerError, Misconfigured, NotFound

# Otherwise Python spends most of a second at its exit on collecting TensorFlow's objects.
atexit.register(gc.freeze)

# Listed here, so that `pocl --help` loads none of them.
_COMMANDS = {
    "init": "Write a working experiment for a data file.",
    "run": "Run an experiment.",
    "tracks": "Show the tracks that an experiment's or a scenario's rules give.",
    "audit": "Recompute every winner, model and payment.",
    "report": "Write a run's or a network's figures as one HTML page.",
    "export": "Write a miner's model as a .keras file.",
    "predict": "Apply an exported model to a file.",
    "prune": "Remove the artifacts that nothing can need.",
    "network": "Start, inspect, upgrade and stop a network.",
    "serve": "Run one admin app, miner or aggregator.",
    "task": "Submit, list, resume and cancel tasks.",
    "round": "Start a round.",
    "rule": "Make, list and revoke exclusions.",
    "member": "Join a network, and admit or remove members.",
    "settings": "Show and change what the governors decide.",
    "wallet": "Make wallets, and send money.",
    "submit": "Send transfers at a chosen rate.",
    "ledger": "Inspect blocks, calls, rounds, models and the money supply.",
}


class _Misuse(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"pocl.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, CallRefused, Misconfigured, NotFound) as error:
            raise _Misuse(str(error)) from None
        except LedgerError as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            raise _Misuse(
                f"this needs {error.name}, which is not installed: run `pip install .` in a clone"
            ) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pocl")
def main() -> None:
    """Train one model among organisations that do not fully trust each other."""
