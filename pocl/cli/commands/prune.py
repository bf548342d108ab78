"""`pocl prune`."""

import time
from contextlib import nullcontext
from pathlib import Path

import click

from pocl.auditing.evidence import needed_by_task, worth_keeping
from pocl.cli.output import json_option, print_json
from pocl.ledger_source import open_source
from pocl_chaincode.tables import CONTEST, HEAD, TASK, contest_row
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import ArtifactFolder
from pocl_ledger.ledger import Ledger

GRACE_SECONDS = 3600
"""On a network an artifact arrives before the call that names it."""


@click.command("prune")
@click.argument("where", metavar="[DIR|URL]", required=False)
@click.option(
    "--store",
    "stores",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="For a network: the `artifacts` folder of an admin app on this machine.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@json_option
def command(where: str | None, stores: tuple[Path, ...], dry_run: bool, as_json: bool) -> None:
    """Remove the artifacts that no lineage, catch-up or audit can need: the losers' models."""
    with open_source(where) as source, source.folder.hold() if source.folder else nullcontext():
        if bool(source.folder) == bool(stores):
            raise BadInput("give either a run's folder, or a network's stores with --store")
        folders = [source.folder.artifacts] if source.folder else map(ArtifactFolder, stores)
        newest = time.time() - (0 if source.folder else GRACE_SECONDS)
        spent = _find_spent(source.ledger)
        paths = [folder.path(d) for folder in folders for d in folder.list() if d in spent]
        sizes = {path: s.st_size for path in paths if (s := path.stat()).st_mtime <= newest}
        for path in () if dry_run else sizes:
            path.unlink()
    if as_json:
        print_json({"artifacts": len(sizes), "bytes": sum(sizes.values())})
    else:
        verb = "Would remove" if dry_run else "Removed"
        click.echo(f"{verb} {len(sizes):,} artifacts, {sum(sizes.values()) / 1e6:,.1f} MB.")


def _find_spent(ledger: Ledger) -> set[str]:
    """Only what this ledger names, so that the wrong store loses nothing by mistake."""
    named: set[str] = set()
    kept = {digest for task in ledger.rows(TASK).values() for digest, _ in needed_by_task(task)}
    for block in range(1, ledger.need(HEAD).block + 1):
        for contest in ledger.rows(CONTEST, contest_row(block)).values():
            kept.update(worth_keeping(contest))
            for entry in contest.proposals.values():
                named.update(filter(None, (entry.weights, entry.records, entry.predictions)))
    return named - kept
