"""A run's folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from pocl_chaincode.encoding import Record, encode
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import ArtifactFolder
from pocl_ledger.files import write_file
from pocl_ledger.ledger import LedgerKind

FORMAT = 2
"""A task of format 1 had a table's columns sorted by name."""


class Manifest(Record, frozen=True):
    format: int
    ledger: LedgerKind
    experiment: dict[str, Any]
    inputs: str
    """A hash of the task and of every miner's records, so that a run resumes on the same."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.ledger = path / "ledger.sqlite"
        self.artifacts = ArtifactFolder(path / "artifacts")
        self.summary = path / "summary.json"
        self.report = path / "report.html"
        self.miners = path / "miners"
        """A folder for each miner, with what stays at its site."""
        self.network = path / "fabric"
        """The throw-away network, until the run is over."""
        self.blocks = path / "fabric.blocks"
        """The peers' own blocks, of which `ledger` is then a copy."""

    def read_manifest(self) -> Manifest:
        try:
            manifest = msgspec.json.decode(self.manifest.read_bytes(), type=Manifest)
        except (OSError, msgspec.DecodeError) as error:
            raise BadInput(f"{self.path} is not the folder of a run: {error}") from None
        if manifest.format > FORMAT:
            raise BadInput(f"{self.manifest} has format {manifest.format}: upgrade pocl to open it")
        return manifest

    def check_usable(self, resume: bool) -> None:
        if resume:
            self.read_manifest()
        elif self.path.exists() and (self.path.is_file() or any(self._contents())):
            raise BadInput(
                f"{self.path} is not empty, and a run never overwrites another:"
                " choose another --out, or add --resume"
            )

    @contextmanager
    def claim(self, manifest: Manifest, resume: bool) -> Iterator[None]:
        """Hold the folder for one run."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.hold():
            self.check_usable(resume)
            if not resume:
                write_file(self.manifest, msgspec.json.format(encode(manifest)))
            elif encode(self.read_manifest()) != encode(manifest):
                raise BadInput(
                    f"{self.path} was run with another experiment, ledger or data (see"
                    f" {self.manifest.name} there): resume with the same, or start a new run"
                )
            yield

    @contextmanager
    def hold(self) -> Iterator[None]:
        import filelock

        try:
            held = filelock.FileLock(self.path / ".lock", blocking=False).acquire()
        except filelock.Timeout:
            raise BadInput(f"a run is using {self.path}: wait for it to end") from None
        with held:
            yield

    def _contents(self) -> Iterator[Path]:
        return (entry for entry in self.path.iterdir() if entry.name != ".lock")


def default_folder(stem: str, resume: bool) -> Path:
    """`runs/STEM-N`: the next free one, or the latest to resume."""
    names = (path.name for path in Path("runs").glob("*"))
    found = (re.fullmatch(rf"{re.escape(stem)}-(\d+)", name) for name in names)
    latest = max((int(match[1]) for match in found if match), default=0)
    return Path("runs", f"{stem}-{max(latest, 1) if resume else latest + 1}")
