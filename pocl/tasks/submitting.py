"""Putting a requester's task on a network."""

import re
from collections.abc import Sequence
from pathlib import Path

from pocl.documents import Document
from pocl.tasks.preparing import Prepared, TaskFile, prepare_task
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
