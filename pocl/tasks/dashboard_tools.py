"""The dashboard's jobs that need the learning stack: list what is built in, prepare, and export.

Each runs in a process of its own, so that neither NumPy nor TensorFlow loads in an admin app. It
holds no key, and works in a scratch folder on files whose names were chosen here.
"""

import importlib.util
import logging
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import msgspec
from werkzeug.datastructures import FileStorage

from pocl_admin.dashboard.tools import TaskForm, Tools, Unusable
from pocl_chaincode.encoding import sha256
from pocl_chaincode.records import Task
from pocl_learning.errors import BadInput
from pocl_ledger.files import read_pieces, write_file

log = logging.getLogger(__name__)

# HDF5 and tar are left out: both can hold links to other files of this host.
SUFFIXES = (
    ".csv", ".tsv", ".txt", ".data", ".csv.gz", ".csv.zip", ".parquet", ".xlsx", ".npz", ".zip"
)  # fmt: skip

_SECONDS = 600
_one_at_a_time = threading.Lock()


class _Request(msgspec.Struct):
    name: str
    file: dict[str, Any]
    miners: list[str]


def find_tools() -> Tools | None:
    """None where the learning stack is not installed."""
    if not all(map(importlib.util.find_spec, ("keras", "numpy", "safetensors"))):
        return None
    # Now, so that no page waits for a process. If it fails, the task form tries again and says so.
    with suppress(Unusable):
        _read_choices()
    return Tools(_read_choices, SUFFIXES, _prepare, _export)


@cache
def _read_choices() -> dict[str, list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        _run("choices", Path(scratch))
        listed = Path(scratch, "choices.json").read_bytes()
    return msgspec.json.decode(listed, type=dict[str, list[str]])


def _prepare(form: TaskForm) -> tuple[Task, list[bytes]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        file: dict[str, Any] = {"task": {}, "data": {}}
        for place, value in form.settings.items():
            block, _, key = place.rpartition(".")
            (file[block] if block else file)[key] = value
        file["task"]["model"] = _settle(form.model, "task.model", (".keras",), folder / "model")
        file["data"]["source"] = _settle(form.data, "data.source", SUFFIXES, folder / "data")
        request = _Request(form.name, file, list(form.miners))
        (folder / "request.json").write_bytes(msgspec.json.encode(request))
        _run_alone("prepare", folder)
        task = msgspec.json.decode((folder / "task.json").read_bytes(), type=Task)
        return task, [path.read_bytes() for path in sorted(folder.glob("*.artifact"))]


def _settle(given: str | FileStorage, place: str, suffixes: Sequence[str], stem: Path) -> str:
    """A built-in name, or the name under which an upload has been saved."""
    if isinstance(given, str):
        if given not in (names := _read_choices()[place]):
            raise Unusable(f"{place} must be an upload, or one of {', '.join(names)}")
        return given
    name = given.filename or ""
    suffix = next(filter(name.lower().endswith, suffixes), None)
    if suffix is None:
        raise Unusable(f"{name[:100]} must be a file that ends in {', '.join(suffixes)}")
    given.save(stem.with_suffix(suffix))
    return stem.name + suffix


def _export(blueprint: IO[bytes], weights: IO[bytes]) -> IO[bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_file(folder / "blueprint", read_pieces(blueprint), sync=False)
        write_file(folder / "weights", read_pieces(weights), sync=False)
        _run_alone("export", folder)
        return (folder / "model.keras").open("rb")


def _run_alone(job: str, folder: Path) -> None:
    """For the jobs that load TensorFlow, which takes much memory."""
    if not _one_at_a_time.acquire(timeout=30):
        raise Unusable("another task or model is being prepared; try again in a moment")
    try:
        _run(job, folder)
    finally:
        _one_at_a_time.release()


def _run(job: str, folder: Path) -> None:
    # -P keeps the scratch folder, with its uploads, off the import path.
    command = [sys.executable, "-P", "-m", __name__, job]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise Unusable(f"it took over {_SECONDS} seconds; use the command line") from None
    problem = folder / "problem.txt"
    if problem.exists():
        raise Unusable(problem.read_text("utf-8").replace(f"{folder.resolve()}/", ""))
    if done.returncode:
        log.error("%s failed:\n%s", job, done.stderr.decode(errors="replace"))
        raise Unusable("it failed unexpectedly; the admin app's log says why")


def _choices_here() -> None:
    from pocl_learning.data.built_in import BUILT_IN
    from pocl_learning.methods import METHODS
    from pocl_learning.models import BUILT_IN_MODELS

    names = {
        "task.model": [*BUILT_IN_MODELS],
        "data.source": BUILT_IN,
        "task.aggregation": [*METHODS],
    }
    Path("choices.json").write_bytes(msgspec.json.encode(names))


def _prepare_here() -> None:
    from pocl.documents import Document
    from pocl.tasks.preparing import TaskFile
    from pocl.tasks.submitting import prepare_for_miners
    from pocl_learning.data.sources import is_table
    from pocl_learning.data.survey import survey_table

    request = msgspec.json.decode(Path("request.json").read_bytes(), type=_Request)
    document = Document("the form", Path.cwd(), request.file)
    file = document.convert(TaskFile)
    if file.data.label and is_table(source := Path(file.data.source)):
        # As `pocl init` does, so that ids and names are left out.
        reading = survey_table(source, file.data, file.seed).reading
        request.file["data"] |= {"columns": reading.columns, "header": reading.header}
    prepared = prepare_for_miners(document, request.name, request.miners)
    for artifact in prepared.artifacts:
        Path(f"{sha256(artifact)}.artifact").write_bytes(artifact)
    Path("task.json").write_bytes(msgspec.json.encode(prepared.task))


def _export_here() -> None:
    from pocl_learning import models
    from pocl_learning.weights import packing

    blueprint = models.read_blueprint(Path("blueprint").read_bytes())
    with Path("weights").open("rb") as weights:
        models.export(blueprint, packing.read(weights), "model.keras")


if __name__ == "__main__":
    try:
        {"choices": _choices_here, "prepare": _prepare_here, "export": _export_here}[sys.argv[1]]()
    except BadInput as error:
        Path("problem.txt").write_text(str(error), "utf-8")
