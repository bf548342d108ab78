"""A Docker engine of the tests' own, and stand-ins for the images that it cannot pull."""

import importlib.metadata
import importlib.util
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import tenacity
from packaging.requirements import Requirement

from pocl_network.fabric import programs
from pocl_network.fabric.nodes import write_builder

ROOT = Path(__file__).parents[2]
TOOLS = ("bash", "sh", "grep", "cp", "mkdir", "find")


@contextmanager
def engine(folder):
    """Yields its socket's URL, and the words that run a command on its loopback.

    It has its own network, mounts and process ids, so it reaches nothing and leaves nothing.
    """
    url = f"unix://{folder}/socket"
    (folder / "daemon.json").write_text("{}")
    script = 'mount -t tmpfs none /run && ip link set lo up && exec dockerd "$@"'
    apart = ("--net", "--mount-proc", "--pid", "--fork", "--kill-child")
    options = (f"--host={url}", f"--data-root={folder}/data", f"--config-file={folder}/daemon.json")
    with (folder / "log").open("wb") as log:
        words = ["unshare", *apart, "sh", "-c", script, "sh", *options]
        outer = subprocess.Popen(words, stdout=log, stderr=log)
    try:
        for attempt in tenacity.Retrying(
            stop=tenacity.stop_after_delay(90), wait=tenacity.wait_fixed(0.5), reraise=True
        ):
            with attempt:
                answer = subprocess.run(["docker", "--host", url, "info"], capture_output=True)
                assert answer.returncode == 0, (folder / "log").read_text()[-3_000:]
        yield url, ("nsenter", f"--net=/proc/{outer.pid}/ns/net")
    finally:
        inner = psutil.Process(outer.pid).children()
        for daemon in inner:
            daemon.terminate()
        psutil.wait_procs(inner, timeout=30)
        outer.kill()
        outer.wait()
        shutil.rmtree(folder / "data", ignore_errors=True)


def import_fabric_images(url, scratch):
    """Laid out as Hyperledger's. $POCL_CCAAS_BUILDER may name the real builder's `bin`."""
    write_builder(scratch)
    builder = Path(os.environ.get("POCL_CCAAS_BUILDER") or scratch / "bin")
    steps = {f"opt/hyperledger/ccaas_builder/bin/{file.name}": file for file in builder.iterdir()}
    for name, verb, more in (("peer", '"node", "start"', steps), ("orderer", '"start"', {})):
        _import(
            url,
            f"ghcr.io/hyperledger/fabric-{name}:{programs.VERSION}",
            {f"usr/local/bin/{name}": programs.folder() / name, **more},
            "ENV FABRIC_CFG_PATH=/etc/hyperledger/fabric",
            'VOLUME ["/etc/hyperledger/fabric", "/var/hyperledger"]',
            f'CMD ["{name}", {verb}]',
        )


def import_python_image(url):
    """This Python, with what the Dockerfile would download already in place."""
    library = f"usr/local/lib/python{sysconfig.get_python_version()}"
    standard = Path(sysconfig.get_path("stdlib"))
    files = {"usr/local/bin/python": Path(sys.executable)}
    for part in standard.iterdir():
        if part.name not in ("site-packages", "test") and not part.name.startswith("config-"):
            for file in part.rglob("*") if part.is_dir() else [part]:
                if file.is_file() and ".opt-" not in file.name:
                    files[f"{library}/{file.relative_to(standard)}"] = file
    for distribution in _required():
        for file in distribution.files:
            if file.parts[0] != ".." and file.suffix not in (".h", ".inc"):
                # A read-only container would compile all of TensorFlow at every start.
                compiled = [importlib.util.cache_from_source(file)] if file.suffix == ".py" else []
                for name in (file, *compiled):
                    files[f"{library}/site-packages/{name}"] = Path(distribution.locate_file(name))
    files |= {f"fabric/{name}": programs.folder() / name for name in programs.PROGRAMS}
    # pip reads 0 here as "without isolation".
    offline = "ENV PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 POCL_FABRIC_BIN=/fabric"
    _import(url, "python:3.11-slim", files, offline)


def _required():
    """The distributions that the requirements files lead to, and no others."""
    texts = ((ROOT / f"requirements/{name}.txt").read_text() for name in ("ledger", "learning"))
    waiting = ["pip", "setuptools", *re.findall(r"^\w[^#\n]*", "\n".join(texts), re.MULTILINE)]
    found = {}
    while waiting:
        requirement = Requirement(waiting.pop())
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            distribution = importlib.metadata.distribution(requirement.name)
            if found.setdefault(distribution.name, distribution) is distribution:
                waiting += distribution.requires or []
    return found.values()


def _import(url, name, files, *changes):
    files = {place: file for place, file in files.items() if file.exists()}
    files |= {f"bin/{tool}": Path(shutil.which(tool)) for tool in TOOLS}
    linked = [file for place, file in files.items() if re.search(r"bin/|\.so(\.|$)", place)]
    needs = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout
    for path in set(re.findall(r"(/\S+) \(0x", needs)):
        if "site-packages" not in path:
            system = path.startswith(("/lib", "/usr/lib"))
            files[path[1:] if system else f"usr/lib/{Path(path).name}"] = Path(path)
    options = [f"--change={each}" for each in ("ENV PATH=/usr/local/bin:/bin", *changes)]
    words = ["docker", "--host", url, "import", *options, "-", name]
    with (
        subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importer,
        tarfile.open(fileobj=importer.stdin, mode="w|", bufsize=1 << 16, dereference=True) as tar,
    ):
        folders = {parent for place in files for parent in Path(place).parents[:-1]}
        for folder in sorted({*folders, Path("tmp"), Path("etc")}):
            member = tarfile.TarInfo(str(folder))
            member.type, member.mode = (
                tarfile.DIRTYPE,
                0o1777 if folder == Path("tmp") else 0o755,
            )
            tar.addfile(member)
        users = b"root:x:0:0::/root:/bin/sh\n"
        member = tarfile.TarInfo("etc/passwd")
        member.size = len(users)
        tar.addfile(member, io.BytesIO(users))
        for place, file in files.items():
            tar.add(file, place)
    assert importer.returncode == 0
