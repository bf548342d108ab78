"""Fabric's programs: where they are, and fetching Hyperledger's release when they are not."""

import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from pathlib import Path

import platformdirs
import requests
from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from pocl_ledger.files import read_pieces, write_file
from pocl_network.errors import NetworkError

VERSION = "3.1.4"
PROGRAMS = ("peer", "orderer", "configtxgen", "cryptogen")
RELEASES = "https://github.com/hyperledger/fabric/releases/download"

MAX_BYTES = 1 << 30
"""For the archive, and for each program in it."""

# Left at `info`, these write several lines for each read and each transaction.
_CHATTY = "endorser,gateway,comm.grpc.server,lifecycle,gossip.privdata,committer.txvalidator"
_ALARMIST = "grpc,gateway.responsechecker,orderer.common.broadcast"
TUNING = {
    "GOGC": "300",
    "FABRIC_LOGGING_SPEC": f"info:{_CHATTY}=warn:{_ALARMIST}=error",
    "FABRIC_LOGGING_FORMAT": "%{time:2006-01-02 15:04:05.000} %{level} [%{module}] %{message}",
}

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}


def folder() -> Path:
    if chosen := os.environ.get("POCL_FABRIC_BIN"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("pocl") / f"fabric-{VERSION}" / "bin"


def missing() -> list[str]:
    return [name for name in PROGRAMS if not shutil.which(folder() / name)]


def install(releases: str = RELEASES) -> Path:
    """Give the programs' folder, after filling the cache if it lacks any: all or nothing."""
    target = folder()
    if not missing():
        return target
    if os.environ.get("POCL_FABRIC_BIN"):
        raise NetworkError(
            f"POCL_FABRIC_BIN is {target}, which lacks {', '.join(missing())}: point it at the "
            f"bin folder of Fabric {VERSION}, or unset it and run `pocl network install`"
        )
    url = f"{releases}/v{VERSION}/{release_name()}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(target.with_name("lock")),
            tempfile.TemporaryDirectory(dir=target.parent) as scratch,
        ):
            if missing():
                archive, draft = Path(scratch, "release"), Path(scratch, "bin")
                _download(url, archive)
                _unpack(archive, draft)
                shutil.rmtree(target, ignore_errors=True)
                draft.rename(target)
    except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error) as error:
        raise NetworkError(
            f"cannot install Fabric's programs ({error}). Get {url}, and put the programs from "
            f"its bin folder in {target}, or name their folder in POCL_FABRIC_BIN"
        ) from None
    return target


def release_name() -> str:
    system, machine = platform.system().lower(), platform.machine()
    if system not in ("linux", "darwin") or machine not in _ARCHITECTURES:
        raise NetworkError(
            f"Fabric has no release for {system} on {machine}: name a folder of its programs in "
            "POCL_FABRIC_BIN, or use `--ledger embedded`"
        )
    return f"hyperledger-fabric-{system}-{_ARCHITECTURES[machine]}-{VERSION}.tar.gz"


def environment(config: Path) -> dict[str, str]:
    """Nothing else is inherited, since any CORE_ or ORDERER_ variable would override our files."""
    return {"PATH": os.defpath, "FABRIC_CFG_PATH": str(config)}


def run(program: str, *arguments: str, config: Path) -> None:
    """Run one of the tools to its end, in the folder that holds its configuration."""
    try:
        result = subprocess.run(
            [install() / program, *arguments],
            cwd=config,
            env=environment(config),
            capture_output=True,
            text=True,
        )
    except OSError as error:
        raise NetworkError(
            f"cannot run {folder() / program} ({error.strerror}): remove it, and run "
            "`pocl network install`"
        ) from None
    if result.returncode:
        raise NetworkError(f"{program} failed: {(result.stdout + result.stderr).strip()[-1000:]}")


def _download(url: str, path: Path) -> None:
    with requests.get(url, stream=True, timeout=30) as response, path.open("wb") as file:
        response.raise_for_status()
        columns = (*Progress.get_default_columns(), DownloadColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
            total = int(response.headers.get("Content-Length", 0)) or None
            bar = progress.add_task(f"Fabric {VERSION}", total=total)
            for chunk in response.iter_content(1 << 20):
                progress.advance(bar, file.write(chunk))
                if file.tell() > MAX_BYTES:
                    raise OSError(f"the archive has more than {MAX_BYTES} bytes")


def _unpack(archive: Path, target: Path) -> None:
    """Only the programs are taken, under names of our own choosing."""
    wanted = {Path("bin", name) for name in PROGRAMS}
    with tarfile.open(archive, "r:gz") as release:
        for member in release:
            name = Path(member.name)
            fits = name in wanted and member.isfile() and member.size <= MAX_BYTES
            if fits and (content := release.extractfile(member)):
                wanted.remove(name)
                write_file(target / name.name, read_pieces(content), mode=0o755, sync=False)
    if wanted:
        raise OSError(f"the archive lacks {', '.join(sorted(map(str, wanted)))}")
