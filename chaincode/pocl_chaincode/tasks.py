"""The task queue."""

from msgspec.structs import replace

from pocl_chaincode.calls import CancelTask, ResumeTask, SubmitTask
from pocl_chaincode.encoding import FORMAT
from pocl_chaincode.grants import share
from pocl_chaincode.lineage import add_link, first_link
from pocl_chaincode.phases import end
from pocl_chaincode.progress import leave_queue
from pocl_chaincode.records import Member, Phase, Progress, Role
from pocl_chaincode.rounds import amend_round
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import HEAD, PROGRESS, TASK
from pocl_chaincode.words import Why

MAX_QUEUE = 1_000


def submit_task(state: State, sender: Member, call: SubmitTask) -> None:
    """Put a task at the end of the queue."""
    task = call.task
    if state.get(TASK, task.name):
        raise Refused(Why.TASK_EXISTS, task=task.name)
    if task.stopping and task.stopping.by == "loss" and task.test_set is None:
        raise Refused(Why.NO_TEST_SET)
    _join_queue(state, task.name)
    state.put(TASK, task.name, task)
    state.put(PROGRESS, task.name, Progress(sender.name, format=FORMAT))
    add_link(state, first_link(task))
    for artifact in (task.blueprint, task.weights, task.dealt_artifact):
        share(state, artifact, sender.name, miners=True)
    share(state, task.test_set, sender.name, miners=False)


def cancel_task(state: State, sender: Member, call: CancelTask) -> None:
    """End a task for good. Its finished rounds stand, and its open round ends now."""
    progress, head = _own_task(state, sender, call.name), state.need(HEAD)
    if progress.status in ("finished", "cancelled"):
        raise Refused(Why.TASK_OVER, task=call.name, status=progress.status)
    if head.open and head.queue[0] == call.name:
        amend_round(state, lambda contest: end(state, contest, Phase.VOID, Why.CANCELLED))
    leave_queue(state, call.name, "cancelled")


def resume_task(state: State, sender: Member, call: ResumeTask) -> None:
    """Put a paused task at the end of the queue, to go on where it stopped."""
    progress = _own_task(state, sender, call.name)
    if progress.status != "paused":
        raise Refused(Why.NOT_PAUSED, task=call.name, status=progress.status)
    _join_queue(state, call.name)
    state.put(PROGRESS, call.name, replace(progress, status="queued", void=0, cause=""))


def _own_task(state: State, sender: Member, name: str) -> Progress:
    progress = state.need(PROGRESS, name)
    if sender.name != progress.requester and sender.role != Role.GOVERNOR:
        raise Refused(Why.NOT_REQUESTER, requester=progress.requester, task=name)
    return progress


def _join_queue(state: State, name: str) -> None:
    head = state.need(HEAD)
    if len(head.queue) >= MAX_QUEUE:
        raise Refused(Why.QUEUE_FULL, most=MAX_QUEUE)
    state.put(HEAD, "", replace(head, queue=(*head.queue, name)))
