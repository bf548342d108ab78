"""The task queue."""

from msgspec.structs import replace

from pocl_chaincode.calls import CancelTask, SubmitTask
from pocl_chaincode.grants import share
from pocl_chaincode.lineage import add_link, first_link
from pocl_chaincode.records import Member, Progress, Role
from pocl_chaincode.rounds import abandon_round, end_task
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import GRANT, HEAD, PROGRESS, TASK

MAX_QUEUE = 1_000


def submit_task(state: State, sender: Member, call: SubmitTask) -> None:
    """Put a task at the end of the queue."""
    task, head = call.task, state.need(HEAD)
    if state.get(TASK, task.name):
        raise Refused(f"there already is a task {task.name}: choose another name")
    if len(head.queue) >= MAX_QUEUE:
        raise Refused(f"the queue is full at {MAX_QUEUE} tasks")
    if task.stopping and task.stopping.by == "loss" and task.test_set is None:
        raise Refused("stopping by loss needs a test set: give one, or stop by change")
    state.put(TASK, task.name, task)
    state.put(PROGRESS, task.name, Progress(sender.name))
    state.put(HEAD, "", replace(head, queue=(*head.queue, task.name)))
    add_link(state, first_link(task))

    source = task.data.source if task.data and task.data.is_artifact else None
    for artifact in (task.blueprint, task.weights, source):
        # Starting from an earlier task's model is fine, but earns no right to read it.
        known = artifact is not None and state.get(GRANT, artifact) is not None
        share(state, artifact, None, () if known else (sender.name,), miners=True)
    share(state, task.test_set, sender.name)


def cancel_task(state: State, sender: Member, call: CancelTask) -> None:
    """Take a task out of the queue. Its finished rounds stand, and its open round ends now."""
    progress = state.need(PROGRESS, call.name)
    if sender.name != progress.requester and sender.role != Role.GOVERNOR:
        raise Refused(f"only {progress.requester} or a governor may cancel task {call.name}")
    head = state.need(HEAD)
    if call.name not in head.queue:
        raise Refused(f"task {call.name} is already {progress.status}")
    if head.open and head.queue[0] == call.name:
        abandon_round(state, "the task was cancelled")
    end_task(state, call.name, "cancelled")
