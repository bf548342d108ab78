"""The part of `$POCL_HOME` that a network gives it: addresses, keys and passwords."""

from collections.abc import Sequence
from pathlib import Path

from pocl_ledger.files import write_file
from pocl_ledger.home import Home
from pocl_network.generation.founding import RECOVERY, auditor
from pocl_network.generation.services import admin_apps
from pocl_network.spec.layout import Layout, remove
from pocl_network.spec.plan import Hosting, Plan

# In the order of removal, so that one that is cut short can be done again.
CONTENTS = ("keys", RECOVERY, "passwords", "ca.crt", "home.json")


def fill_home(
    folder: Path, plan: Plan, layout: Layout, organisations: Sequence[str], hosting: Hosting
) -> None:
    """Give an empty home what belongs to these organisations."""
    if (folder / "home.json").exists():
        return
    for source in map(layout.home_files, organisations):
        for file in source.glob("*/*"):
            write_file(folder / file.relative_to(source), file.read_bytes(), mode=0o600)
    admins = admin_apps(plan, organisations[0])
    urls = [node.url_at(hosting.published_on or node.address.host) for node in admins]
    ca = layout.trusted.read_bytes() if layout.trusted.exists() else None
    Home.create(folder, plan.network, urls, ca=ca, reader=auditor(organisations[0]))
    # A recovery key is of use only if no copy stays on the host.
    for source in map(layout.home_files, organisations):
        remove(source / RECOVERY)


def is_occupied(folder: Path) -> bool:
    return any((folder / name).exists() for name in CONTENTS)


def clear_home(folder: Path) -> None:
    """Files that others put there stay."""
    for name in CONTENTS:
        remove(folder / name)
