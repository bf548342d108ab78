"""Putting a requester's task on a network."""

import re
from collections.abc import Sequence
from pathlib import Path

from pocl.documents import Document
from pocl.experiments.experiment import ContestSection, ExperimentFile
from pocl.tasks.preparing import Prepared, TaskFile, TaskSection, prepare_task
from pocl_chaincode.records import Task
from pocl_chaincode.tables import TASK
from pocl_learning.errors import BadInput
from pocl_ledger.artifacts import Artifacts, sign_submission
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_ledger.members import read_current_miners
from pocl_miner.local_data import deal_shares


def submit_task(
    ledger: Ledger, artifacts: Artifacts, requester: Identity, document: Document
) -> Task:
    _refuse_experiment_keys(document)
    file = document.convert(TaskFile)
    name = file.name or re.sub(r"[^\w.-]+", "-", Path(document.name).stem, flags=re.ASCII)
    name = name.lstrip("._-")[:64] or "task"
    if ledger.get(TASK, name):
        document.refuse("name", f"there already is a task {name}: choose another with --name")
    prepared = prepare_for_miners(document, name, read_current_miners(ledger))
    ledger.require(sign_submission(artifacts, requester, prepared.task, prepared.artifacts))
    return prepared.task


def prepare_for_miners(document: Document, name: str, miners: Sequence[str]) -> Prepared:
    """A public or published data set is dealt to the miners in equal shares."""
    shares = dict.fromkeys(miners, 1.0)
    prepared = prepare_task(document.convert(TaskFile), document, name, shares)
    if prepared.task.data and shares:
        try:
            deal_shares(prepared.dataset.train, prepared.dealing, prepared.task)
        except BadInput as error:
            document.refuse("data", str(error))
    return prepared


def _refuse_experiment_keys(document: Document) -> None:
    """Ignoring them would skip an experiment's rules."""
    values = document.values if isinstance(document.values, dict) else {}
    task = values["task"] if isinstance(values.get("task"), dict) else {}
    found = [
        *(key for key in values if _only_in(key, ExperimentFile, TaskFile)),
        *(f"task.{key}" for key in task if _only_in(key, ContestSection, TaskSection)),
    ]
    if found:
        document.refuse(
            found[0],
            f"take out `{'`, `'.join(found)}`, which only an experiment has. A network's are set"
            " with `pocl member`, `pocl rule` and `pocl settings`",
        )


def _only_in(key: str, wide: type[ExperimentFile | ContestSection], narrow: type) -> bool:
    return key in wide.__struct_fields__ and not hasattr(narrow, key)
