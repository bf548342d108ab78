"""The two jobs that Docker Compose runs once at each start: `prepare` and `deploy`."""

import argparse
import os
import shutil
from pathlib import Path

from pocl_chaincode.encoding import encode
from pocl_ledger.errors import LedgerError
from pocl_ledger.files import write_file
from pocl_ledger.home import Home
from pocl_network.errors import NetworkError
from pocl_network.fabric import chaincode
from pocl_network.fabric.deployment import deploy
from pocl_network.generation.founding import found_network
from pocl_network.generation.homes import CONTENTS, fill_home, is_occupied
from pocl_network.generation.network import generate_network
from pocl_network.runtimes.containers import MARKER, USER, ContainerRuntime, Project
from pocl_network.spec.description import REQUESTER, Description
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import Plan

LAYOUT = Layout(Path("/network"))
HOME = Path("/host/home")
OWNED_BY_USER = Path("/host/docker-compose.yml")
OWN = Layout(Path("/node"))


def prepare() -> None:
    """Fill each node's volume, and the home on the host. Only root can give files away."""
    is_ours = ContainerRuntime.runs_from(HOME)
    if Layout.in_home(HOME).nodes.exists() or (is_occupied(HOME) and not is_ours):
        raise NetworkError(
            "POCL_HOME (by default ./.pocl) belongs to another network: remove that with "
            "`pocl network reset`, or set POCL_HOME to a new folder"
        )
    if not LAYOUT.plan.exists():
        if any(LAYOUT.nodes.glob("*/data")):
            raise NetworkError(
                "the network's own volume is lost, and its nodes' are not: restore it, or remove "
                "all with `docker compose down --volumes`"
            )
        _make_network()
    plan = Plan.load(LAYOUT.plan)
    owner = OWNED_BY_USER.stat()
    written = [HOME / name for name in (*CONTENTS, MARKER)]
    if (HOME / "home.json").exists() and (old := Home.find(HOME).network) != plan.network:
        (HOME / old).mkdir()
        for path in filter(Path.exists, written):
            path.rename(HOME / old / path.name)
        written.append(HOME / old)
        print(f"The keys of the earlier network are now in $POCL_HOME/{old}.")
    write_file(HOME / MARKER, encode(Project(1, os.environ["POCL_PROJECT"])))
    fill_home(HOME, plan, LAYOUT, plan.organisations, ContainerRuntime.hosting)
    for path in filter(Path.exists, written):
        _give(path, owner.st_uid, owner.st_gid)
    if HOME.stat().st_uid == 0:  # Docker made it, to mount it.
        os.chown(HOME, owner.st_uid, owner.st_gid)
        HOME.chmod(0o700)
    for url, name in zip(Home.find(HOME).urls, plan.organisations, strict=False):
        print(f"Dashboard of {name}: {url}, password in $POCL_HOME/passwords/{name}-admin")


def run_deployment() -> None:
    """Join the channel, put this image's chaincode in force, and found the network."""
    plan = Plan.load(OWN.plan)
    deploy(plan, OWN, plan.organisations, chaincode.version())
    found_network(plan, OWN, plan.organisations[0])


def _make_network() -> None:
    plan = Plan.draw(Description(), ContainerRuntime.hosting)
    generate_network(plan, LAYOUT, ContainerRuntime.hosting)
    job = Layout(LAYOUT.node("deploy"))
    job.nodes.mkdir()
    for name in plan.organisations:
        shutil.move(LAYOUT.operator(name), job.operator(name))
    plan.save(job.plan)
    write_file(job.founding, LAYOUT.founding.read_bytes())
    urls = [node.url for node in plan.all("admin")]
    home = Home.create(
        LAYOUT.node("first-task"), plan.network, urls, ca=LAYOUT.trusted.read_bytes()
    )
    key = LAYOUT.home_files(plan.organisations[0]) / "keys" / home.key_path(REQUESTER).name
    write_file(home.key_path(REQUESTER), key.read_bytes(), mode=0o600)
    _give(LAYOUT.nodes, USER, USER)
    plan.save(LAYOUT.plan)


def _give(top: Path, user: int, group: int) -> None:
    for path in (top, *top.rglob("*")):
        os.chown(path, user, group, follow_symlinks=False)


def main() -> None:
    jobs = {"prepare": prepare, "deploy": run_deployment}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    try:
        jobs[parser.parse_args().job]()
    except LedgerError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
