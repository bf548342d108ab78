"""`docker compose up` from a clean checkout, on an engine of the tests' own."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import docker
import pytest
from docker_engine import ROOT, engine, import_fabric_images, import_python_image
from terminal import Terminal, walk_through

from pocl_network.runtimes.containers import USER

pytestmark = [pytest.mark.docker, pytest.mark.fabric, pytest.mark.timeout(2_400)]

OWNER = 1234
"""Whose checkout it is."""

COMPOSE = shutil.which("docker-compose")


def compose(terminal, line, status=0):
    return terminal.run(
        *([COMPOSE] if COMPOSE else ["docker", "compose"]), *line.split(), status=status
    )


@pytest.fixture(scope="module")
def daemon():
    if os.geteuid() or not all(
        map(shutil.which, ("dockerd", "docker", "unshare", "nsenter", "ip"))
    ):
        pytest.skip("needs root and dockerd, to start an engine in namespaces of its own")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, engine(Path(folder)) as (url, inside):
        import_fabric_images(url, Path(folder))
        import_python_image(url)
        yield url, inside


@pytest.fixture(scope="module")
def terminal(daemon, tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT)
    for name in filter(None, listed.decode().split("\0")):
        if (ROOT / name).is_file():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, checkout / name)
    os.chown(checkout / "docker-compose.yml", OWNER, OWNER)
    url, inside = daemon
    terminal = Terminal(checkout, inside, DOCKER_HOST=url, DOCKER_CONFIG=str(checkout / ".docker"))
    try:
        compose(terminal, "up --wait")
        yield terminal
    finally:
        print(compose(terminal, "logs --tail 15"))


@pytest.fixture
def containers(daemon, terminal):
    with closing(docker.DockerClient(daemon[0])) as client:
        found = client.containers.list(all=True)
        yield {each.labels["com.docker.compose.service"]: each for each in found}


def files(container, folder):
    stream, _ = container.get_archive(folder)
    with tarfile.open(fileobj=io.BytesIO(b"".join(stream))) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}


def test_the_walk_through_works_and_the_data_outlives_the_containers(terminal):
    assert set(terminal.states().values()) == {"running", "done"}

    def restart():
        terminal.pocl("network down")
        assert set(terminal.states(status=1).values()) == {"stopped", "done"}
        compose(terminal, "down")
        compose(terminal, "up --wait")

    walk_through(terminal, restart)
    readme = (ROOT / "README.md").read_text().partition("pocl network up ")[2]
    for line in readme.partition("pocl network down")[0].splitlines()[1:]:
        output = terminal.pocl(line.partition("#")[0].removeprefix("pocl "))
    assert "audit passed" in output
    assert "docker compose up" in terminal.pocl("network up", status=2)


def test_nodes_are_healthy_unprivileged_and_published_on_loopback_only(containers):
    running = [each for each in containers.values() if each.status == "running"]
    assert len(running) == 12
    for container in running:
        assert container.health == "healthy"
        assert (
            container.exec_run(["grep", "^Uid", "/proc/1/status"]).output.split()[1] == b"%d" % USER
        )
    published = [to for each in running for port in each.ports.values() for to in port or ()]
    assert {to["HostIp"] for to in published} == {"127.0.0.1"}


def test_no_two_nodes_hold_the_same_key_and_no_image_holds_any(containers, terminal):
    holders = {}
    for name, container in containers.items():
        if container.status == "running":
            assert [mount["Destination"] for mount in container.attrs["Mounts"]] == ["/node"]
            keys = [v for k, v in files(container, "/node").items() if k.endswith((".key", "_sk"))]
            assert keys
            assert all(holders.setdefault(key, name) == name for key in keys)
    # Built again, now that the checkout holds a home full of keys.
    terminal.run("docker", "build", "--target=wheel", "--tag=source", ".")
    look = ("find", "/source", "-name", "*.key", "-o", "-name", ".pocl", "-o", "-name", "LICENSE")
    assert terminal.run("docker", "run", "--rm", "source", *look).split() == ["/source/LICENSE"]


def test_the_home_belongs_to_the_owner_of_the_checkout(terminal):
    home = terminal.folder / ".pocl"
    for path, mode in ((home, 0o700), (home / "keys/wallet1.key", 0o600)):
        assert (path.stat().st_uid, path.stat().st_mode & 0o777) == (OWNER, mode)


def test_the_gpu_profile_puts_the_same_miners_on_gpus(terminal):
    usual = json.loads(compose(terminal, "config --format json"))["services"]
    gpu = json.loads(compose(terminal, "--profile gpu config --format json"))["services"]
    assert usual.keys() ^ gpu.keys() == {f"m{n}{end}" for n in "1234" for end in ("", "-gpu")}
    assert gpu["m1-gpu"]["volumes"] == usual["m1"]["volumes"]
    assert gpu["m1-gpu"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"


def test_building_again_upgrades_the_chaincode_over_the_same_state(terminal):
    supply = terminal.json("ledger supply")
    money = terminal.folder / "chaincode/pocl_chaincode/money.py"
    money.write_text(money.read_text().replace("Why.TOO_LITTLE_MONEY", "Why.NO_WALLET"))
    compose(terminal, "up --build --wait")
    assert terminal.json("ledger supply") == supply
    assert "there is no wallet" in terminal.pocl("wallet send wallet1 wallet2 5000000", status=2)


def test_an_admin_app_gets_the_key_of_its_new_governor(terminal):
    terminal.pocl("member apply heir --role governor --organisation org2")
    terminal.pocl("member approve heir")
    assert terminal.json("round start --wait")["rewards"]
    assert terminal.states()["org2-admin"] == "running"


def test_a_new_network_puts_the_old_keys_aside_and_reset_leaves_no_volume(terminal):
    home = terminal.folder / ".pocl"
    old = json.loads((home / "home.json").read_text())["network"]
    key = (home / "keys/wallet1.key").read_bytes()
    compose(terminal, "down --volumes")
    compose(terminal, "up --wait org1-admin")
    assert (home / old / "keys/wallet1.key").read_bytes() == key
    assert terminal.json("ledger supply")["settled"] == 0
    terminal.pocl("network reset")
    assert [path.name for path in home.iterdir()] == [old]
    assert terminal.run("docker", "ps", "-aq") == terminal.run("docker", "volume", "ls", "-q") == ""
