"""Running an experiment: the real miners, aggregator and contracts, in one process."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from pocl.experiments.executors import Executor, Process, Threads, collect_answers, count_cores
from pocl.experiments.experiment import Experiment, ExperimentFile, Source, read_experiment
from pocl.experiments.folders import FORMAT, Manifest, RunFolder, default_folder
from pocl.experiments.participants import Participants
from pocl.experiments.summary import summarise
from pocl.tasks.preparing import prepare_task
from pocl_admin.clock import overdue_calls, seconds_to_deadline, start_round
from pocl_admin.report import render_report
from pocl_chaincode.calls import ResumeTask, call_id
from pocl_chaincode.records import Phase, Round
from pocl_chaincode.tables import PROGRESS
from pocl_learning import backend
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.errors import CallRefused
from pocl_ledger.files import write_file
from pocl_ledger.ledger import Ledger, LedgerKind
from pocl_ledger.views import RoundView, RoundWatcher
from pocl_miner.miner import Miner
from pocl_service.wording import explain_pause, explain_void

log = logging.getLogger(__name__)

LONG_RUN = 400
"""From this many trainings on, more processes are worth the seconds that each takes to start."""
MOST_PROCESSES = 4
"""Each takes over half a gigabyte, and the ledger's part of a round stays in the first."""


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

    `processes` lets a long run put honest miners in new processes, as the command does. Those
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
    participants = Participants(experiment, prepared)
    manifest = Manifest(format, ledger, _write_down(file, format), participants.fingerprint())
    with folder.claim(manifest, resume):
        submission = participants.submit_task(folder.artifacts, prepared.artifacts)
        del prepared
        with ExitStack() as stack:
            executors = _choose_executors(participants, folder.artifacts, ray, processes)
            for executor in executors:
                stack.callback(executor.close)
            opened = stack.enter_context(_open_ledger(folder, ledger))
            progress = opened.get(PROGRESS, participants.task.name)
            opened.require(*participants.founding_calls(None if progress else submission))
            if progress and progress.status == "paused":
                opened.require(participants.governors[0].sign(ResumeTask(participants.task.name)))
            seconds = _play(opened, participants, executors, folder, on_round)
        with EmbeddedLedger(folder.ledger) as opened:
            sizes = {name: len(setup.records) for name, setup in participants.miners.items()}
            summary = summarise(opened, sizes, seconds)
            write_file(folder.summary, msgspec.json.format(msgspec.json.encode(summary)))
            write_file(folder.report, render_report(opened, sizes).encode(), sync=False)
            if paused := explain_pause(opened, opened.need(PROGRESS, participants.task.name)):
                log.warning("The task is paused, and has not finished.")
    return Run(folder.path, summary, paused or None)


def _write_down(file: ExperimentFile, format: int) -> dict[str, Any]:
    """The experiment with every default filled in, as a manifest of this format has it."""
    values: dict[str, Any] = msgspec.to_builtins(file)
    if format == 1:
        del values["task"]["local_prior"]
        values["task"]["aggregation"] = values["task"]["aggregation"] or "fedavg"
    return values


def _choose_executors(
    participants: Participants, artifacts: Artifacts, ray: str | None, processes: bool
) -> list[Executor]:
    """The last one is this process, with the aggregator and the miners that stay."""
    miners, cores = list(participants.miners.values()), count_cores()
    others: list[Executor] = []
    if ray:
        from pocl.experiments.on_ray import RayActors

        others.append(RayActors(ray, miners, artifacts))
        miners = []
    elif (
        processes
        and len(miners) * participants.task.rounds >= LONG_RUN
        and backend.load().is_on_cpu()
    ):
        # A new process would not know the behaviours that the calling program has registered.
        honest = [setup for setup in miners if setup.behaviour is Miner]
        count = min(MOST_PROCESSES, cores, len(honest))
        groups = [honest[at::count] for at in range(1, count)]
        others += (Process(group, artifacts, cores // count) for group in groups)
        moved = {setup.entry.name for group in groups for setup in group}
        miners = [setup for setup in miners if setup.entry.name not in moved]
    here = Threads(miners, artifacts, cores)
    here.aggregator = participants.make_aggregator(artifacts, here.cache)
    return [*others, here]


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
    ledger: Ledger,
    participants: Participants,
    executors: list[Executor],
    folder: RunFolder,
    on_round: Callable[[Round], None] | None,
) -> dict[int, float]:
    """Play rounds until the task ends. Answer with the wall time of each that it opened."""
    watcher = RoundWatcher(ledger)
    seconds = {}
    view = watcher.look()
    while view is None or view.head.queue:
        began = None
        if view is None or not view.head.open:
            began = time.perf_counter()
            ledger.send(participants.transfer_calls(view.head.block + 1 if view else 1))
            _, outcome = start_round(ledger, participants.governors[0])
            if not outcome.accepted:
                raise CallRefused(outcome)
        view = _finish_round(ledger, watcher, participants, executors, folder)
        if began is not None:
            seconds[view.round.block] = round(time.perf_counter() - began, 4)
        if on_round:
            on_round(view.round)
    return seconds


def _finish_round(
    ledger: Ledger,
    watcher: RoundWatcher,
    participants: Participants,
    executors: list[Executor],
    folder: RunFolder,
) -> RoundView:
    sent: set[str] = set()
    miners = list(participants.miners)
    while (view := watcher.look()) and view.head.open:
        participants.keep_priors(folder.miners, view.contests)
        calls = [
            call for call in collect_answers(executors, view, miners) if call_id(call) not in sent
        ]
        sent.update(map(call_id, calls))
        if not calls:
            time.sleep(seconds_to_deadline(view) or 0)
            calls = overdue_calls(view, participants.governors[0])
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
