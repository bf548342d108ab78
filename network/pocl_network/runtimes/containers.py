"""A network that Docker Compose runs, as seen through the Docker engine."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NoReturn

import docker
import requests

from pocl_chaincode.encoding import Record
from pocl_network.errors import NetworkError
from pocl_network.generation.homes import clear_home
from pocl_network.runtimes import Runtime, Status
from pocl_network.spec.description import LOOPBACK
from pocl_network.spec.layout import read_record
from pocl_network.spec.plan import Hosting

USER = 10001
"""Whom the containers run as."""

MARKER = "containers.json"
"""In a home, it names the Compose project that runs the network."""

_JOBS = ("prepare", "deploy", "first-task")


class Project(Record, frozen=True):
    format: Literal[1]
    name: str


class ContainerRuntime(Runtime):
    hosting = Hosting(
        host="{node}",
        published_on=LOOPBACK,
        builder="/opt/hyperledger/ccaas_builder",
        health=f"{LOOPBACK}:9443",
    )

    def __init__(self, home: Path) -> None:
        self.home = home
        project = read_record(home / MARKER, Project, "`docker compose up` writes it anew")
        # Another project of the same name keeps its things, since they lack our label.
        self._filters = {"label": [f"com.docker.compose.project={project.name}", "pocl"]}

    @staticmethod
    def runs_from(home: Path) -> bool:
        return (home / MARKER).exists()

    def status(self) -> list[Status]:
        with _engine() as engine:
            return [_status(name, each) for name, each in self._containers(engine).items()]

    def read_log(self, name: str, lines: int, *, follow: bool) -> Iterator[bytes]:
        with _engine() as engine:
            containers = self._containers(engine)
            if name not in containers:
                known = ", ".join(containers) or "none; run `docker compose up`"
                raise NetworkError(f"there is no container {name}: choose from {known}")
            yield from containers[name].logs(tail=lines, stream=True, follow=follow)

    def hand_key(self, key: Path, name: str) -> bool:
        archive, content = io.BytesIO(), key.read_bytes()
        member = tarfile.TarInfo(key.name)
        member.size, member.mode, member.uid, member.gid = len(content), 0o600, USER, USER
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(member, io.BytesIO(content))
        with _engine() as engine:
            container = self._containers(engine).get(name)
            return bool(container and container.put_archive("/node", archive.getvalue()))

    def start(self, *names: str) -> None:
        self._refuse("start it with `docker compose up`")

    def upgrade(self) -> bool:
        self._refuse("upgrade it with `docker compose up --build`")

    def stop(self, *names: str, kill: bool = False) -> None:
        if names or kill:
            self._refuse("use `docker compose stop` or `docker compose kill`")
        with _engine() as engine:
            for container in self._containers(engine).values():
                container.stop()

    def remove(self) -> None:
        """The images stay."""
        with _engine() as engine:
            for container in self._containers(engine).values():
                container.remove(force=True, v=True)
            for kind in (engine.volumes, engine.networks):
                for each in kind.list(filters=self._filters):
                    each.remove()
        clear_home(self.home)
        (self.home / MARKER).unlink()

    def _refuse(self, cure: str) -> NoReturn:
        raise NetworkError(
            f"the network in {self.home} runs in containers: {cure}, or remove it with "
            "`pocl network reset`"
        )

    def _containers(self, engine: Any) -> dict[str, Any]:
        found = engine.containers.list(all=True, filters=self._filters, ignore_removed=True)
        named = {each.labels["com.docker.compose.service"]: each for each in found}
        return {name: named[name] for name in sorted(named)}


def _status(name: str, container: Any) -> Status:
    details = container.attrs["State"]
    if container.status == "running":
        state = container.health if container.health in ("starting", "unhealthy") else "running"
    else:
        finished = name in _JOBS and container.status == "exited" and not details["ExitCode"]
        state = "done" if finished else "stopped"
    bindings = (container.attrs["HostConfig"]["PortBindings"] or {}).values()
    urls = [f"https://{each['HostIp']}:{each['HostPort']}" for port in bindings for each in port]
    return Status(name, state, " ".join(urls), details["Pid"] or None)


@contextmanager
def _engine() -> Iterator[Any]:
    try:
        with closing(docker.from_env()) as engine:
            yield engine
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise NetworkError(
            f"this network runs in containers, and the Docker engine failed ({error}): start it, "
            "or name its socket in DOCKER_HOST"
        ) from None
