"""`pocl serve`."""

import logging
import os
import signal
import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from pocl.cli.reading_options import decimal_option, encoding_option, sheet_option
from pocl.documents import Document
from pocl_learning.errors import BadInput
from pocl_ledger.errors import LedgerError, Unavailable
from pocl_ledger.home import Home
from pocl_service.configs import AdminConfig, AggregatorConfig, MinerConfig, WorkerConfig

log = logging.getLogger(__name__)

C = TypeVar("C", bound=AdminConfig | WorkerConfig)

_config = click.argument("file", metavar="[CONFIG.yaml]", type=Path, required=False)
_name = click.option("--name", help="Without a config: whose key in $POCL_HOME to use.")
_listen = click.option("--listen", metavar="HOST:PORT", help="Without a config: where to serve.")


@click.group("serve")
def command() -> None:
    """Run one admin app, miner or aggregator, until it is interrupted."""


@command.command()
@click.argument("file", metavar="CONFIG.yaml", type=Path)
def admin(file: Path) -> None:
    """Relay calls, keep artifacts, run the round clock, and serve the dashboard."""
    config = _check(Document.read(file), AdminConfig)
    from pocl.tasks.dashboard_tools import find_tools
    from pocl_admin.service import serving

    _run(config.organisation, file, serving(config, find_tools()))


@command.command()
@_config
@_name
@click.option("--data", type=Path, help="Without a config: the miner's own records.")
@click.option("--share-records", is_flag=True, help="Let test records go to other miners.")
@decimal_option
@encoding_option
@sheet_option
@_listen
def miner(file: Path | None, name: str | None, **options: Any) -> None:
    """Train, predict and judge in every contest that awaits this miner."""
    from pocl_learning.data.segments import Segment

    document = _find_config(file, name, options, folder="miners")
    config = _check(document, MinerConfig[Segment])
    if config.data and not config.data.exists():
        document.refuse("data", f"there is no {config.data}; check the path")
    from pocl_miner.service import serving

    _run(config.key.stem, file, serving(config))


@command.command()
@_config
@_name
@_listen
def aggregator(file: Path | None, name: str | None, **options: Any) -> None:
    """Check the candidates of every contest, and combine the winners."""
    config = _check(_find_config(file, name, options), AggregatorConfig)
    from pocl_aggregator.service import serving

    _run(config.key.stem, file, serving(config))


def _find_config(
    file: Path | None, name: str | None, options: dict[str, Any], folder: str | None = None
) -> Document:
    """A file, or what the home and the options amount to."""
    given = {key: str(value) for key, value in options.items() if value}
    if file and (name or given):
        raise click.UsageError("give a config or options, not both")
    if file:
        return Document.read(file)
    if not name:
        raise click.UsageError("give a config, or --name with a key in $POCL_HOME")
    home = Home.find()
    home.identity(name)
    values = {
        "key": str(home.key_path(name)),
        "admins": home.urls,
        "ca": home.ca and str(home.ca),
        **({"folder": str(home.folder / folder / name)} if folder else {}),
    }
    return Document("the options", Path.cwd(), values | given)


def _check(document: Document, kind: type[C]) -> C:
    if isinstance(document.values, dict) and str(document.values.get("format", 1)) != "1":
        document.refuse("format", "this pocl reads format 1: upgrade it")
    config = document.convert(kind)
    if not config.key.is_file():
        document.refuse("key", f"there is no {config.key}; check the path")
    return config


def _run(name: str, file: Path | None, service: AbstractContextManager[str]) -> NoReturn:
    logging.basicConfig(format=f"%(asctime)s {name.replace('%', '')} %(message)s")
    for package in (
        "pocl",
        "pocl_admin",
        "pocl_aggregator",
        "pocl_ledger",
        "pocl_miner",
        "pocl_service",
    ):
        logging.getLogger(package).setLevel(logging.INFO)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        with service as url:
            log.info("serves on %s", url)
            stop.wait()
    except Unavailable:
        raise
    except LedgerError as error:
        raise BadInput(f"{file}: {error}" if file else str(error)) from None
    log.info("has stopped")
    # A training cannot be interrupted, and TensorFlow aborts if Python is torn down under one.
    os._exit(0)
