"""Running an experiment: the real miners, aggregator and contracts, in one process."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from pocl.experiments.crew import Crew, LocalCrew
from pocl.experiments.experiment import Experiment, Source, read_experiment
from pocl.experiments.folders import FORMAT, LedgerKind, Manifest, RunFolder, default_folder
from pocl.experiments.participants import Participants
from pocl.experiments.process_crew import ProcessCrew
from pocl.experiments.summary import summarise
from pocl.tasks.preparing import prepare_task
from pocl_admin.clock import overdue_calls, seconds_to_deadline, start_round
from pocl_admin.report import render_report
from pocl_chaincode.calls import ResumeTask, call_id
from pocl_chaincode.records import Phase, Round
from pocl_chaincode.tables import PROGRESS
from pocl_learning.errors import BadInput
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.errors import CallRefused
from pocl_ledger.files import write_file
from pocl_ledger.ledger import Ledger
from pocl_ledger.pauses import explain_pause, explain_void
from pocl_ledger.views import RoundView, RoundWatcher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    """What `summary.json` in the folder holds."""
    paused: str | None = None
    """Why the task stopped short of its end, if it did. Resuming the run tries again."""


def run(
    experiment: Source | Experiment,
    out: str | os.PathLike[str] | None = None,
    *,
    ledger: LedgerKind = "embedded",
    overrides: Iterable[str] = (),
    resume: bool = False,
    ray: str | None = None,
    processes: bool = False,
    on_round: Callable[[Round], None] | None = None,
) -> Run:
    """Run an experiment, given as the path of its file or as a mapping of the same form.

    `processes` lets a long run move honest miners into new processes, as the command does. Those
    see nothing that the calling program has changed in pocl or in Keras.

    Raises `BadInput` before any training, and before the folder is made.
    """
    if ledger not in ("embedded", "fabric"):
        raise BadInput(f"there is no ledger {ledger!r}: choose embedded or fabric")
    if not isinstance(experiment, Experiment):
        experiment = read_experiment(experiment, overrides)
    file, document = experiment.file, experiment.document
    stem = file.name or Path(document.name).stem.removeprefix("the ")
    folder = RunFolder(Path(out) if out else default_folder(stem, resume))
    folder.check_usable(resume)

    shares = {miner.name: miner.share for miner in experiment.miners}
    own_files = any(miner.data and not miner.share_records for miner in experiment.miners)
    format = folder.read_manifest().format if resume else FORMAT
    prepared = prepare_task(
        file, document, "experiment", shares, own_files=own_files, as_format_1=format == 1
    )
    cast = Participants(experiment, prepared)
    manifest = Manifest(format, ledger, msgspec.to_builtins(file), cast.fingerprint())
    with folder.claim(manifest, resume):
        submission = cast.submit_task(folder.artifacts, prepared.artifacts)
        del prepared
        crew = _hire(cast, folder, ray, processes)
        with closing(crew), _open_ledger(folder, ledger) as books:
            progress = books.get(PROGRESS, cast.task.name)
            books.require(*cast.founding_calls(None if progress else submission))
            if progress and progress.status == "paused":
                books.require(cast.governors[0].sign(ResumeTask(cast.task.name)))
            seconds = _play(books, cast, crew, on_round)
        with EmbeddedLedger(folder.ledger) as books:
            sizes = {name: len(part.records) for name, part in cast.parts.items()}
            summary = summarise(books, sizes, seconds)
            write_file(folder.summary, msgspec.json.format(msgspec.json.encode(summary)))
            write_file(folder.report, render_report(books, sizes).encode(), sync=False)
            if paused := explain_pause(books, books.need(PROGRESS, cast.task.name)):
                log.warning("The task is paused, and has not finished.")
    return Run(folder.path, summary, paused or None)


def _hire(cast: Participants, folder: RunFolder, ray: str | None, processes: bool) -> Crew:
    parts = list(cast.parts.values())
    if ray is None:
        return (ProcessCrew if processes else LocalCrew)(
            parts, cast.make_aggregator, folder.artifacts
        )
    from pocl.experiments.ray_crew import RayCrew

    return RayCrew(ray, parts, cast.make_aggregator, folder.artifacts)


@contextmanager
def _open_ledger(folder: RunFolder, kind: LedgerKind) -> Iterator[Ledger]:
    """A finished run on Fabric leaves the peers' blocks, and a copy that needs no peer."""
    if kind == "embedded" or folder.blocks.exists():
        with EmbeddedLedger(folder.ledger) as ledger:
            yield ledger
    else:
        from pocl_ledger.fabric.archive import save_blocks
        from pocl_ledger.fabric.evidence import verify
        from pocl_network.throwaway import fabric_ledger

        with fabric_ledger(folder.network) as fabric:
            yield fabric
            with EmbeddedLedger(folder.ledger) as copy:
                for taken in islice(verify(fabric.blocks()), int(copy.checkpoint() or 0), None):
                    copy.copy(*taken)
            save_blocks(fabric.blocks(), folder.blocks)
    shutil.rmtree(folder.network, ignore_errors=True)


def _play(
    ledger: Ledger, cast: Participants, crew: Crew, on_round: Callable[[Round], None] | None
) -> dict[int, float]:
    """Play rounds until the task ends. Answer with the wall time of each that it opened."""
    watcher = RoundWatcher(ledger)
    seconds = {}
    view = watcher.look()
    while view is None or view.head.queue:
        began = None
        if view is None or not view.head.open:
            began = time.perf_counter()
            ledger.send(cast.transfer_calls(view.head.block + 1 if view else 1))
            _, outcome = start_round(ledger, cast.governors[0])
            if not outcome.accepted:
                raise CallRefused(outcome)
        view = _finish_round(ledger, watcher, cast, crew)
        if began is not None:
            seconds[view.round.block] = round(time.perf_counter() - began, 4)
        if on_round:
            on_round(view.round)
    return seconds


def _finish_round(
    ledger: Ledger, watcher: RoundWatcher, cast: Participants, crew: Crew
) -> RoundView:
    sent: set[str] = set()
    while (view := watcher.look()) and view.head.open:
        calls = [call for call in crew.answer(view) if call_id(call) not in sent]
        sent.update(map(call_id, calls))
        if not calls:
            time.sleep(seconds_to_deadline(view) or 0)
            calls = overdue_calls(view, cast.governors[0])
        for outcome in ledger.send(calls):
            if not outcome.accepted:
                log.info("%s by %s was refused: %s", outcome.kind, outcome.sender, outcome.note)
    assert view is not None
    for contest in view.contests:
        if contest.phase == Phase.VOID:
            log.warning(
                "A contest of round %d is void: %s", view.round.number, explain_void(contest)
            )
    return view
