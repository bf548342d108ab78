"""How far a task has come: which of its rounds count, and when it ends or pauses."""

from collections.abc import Collection
from typing import Literal

from msgspec.structs import replace

from pocl_chaincode.lineage import Plan, plan_round
from pocl_chaincode.records import Contest, Era, Exclusions, Phase, Progress, Round, Task
from pocl_chaincode.rules import read_miners
from pocl_chaincode.state import State
from pocl_chaincode.tables import EXCLUSIONS, HEAD, NETWORK, PROGRESS, SHORTCUTS
from pocl_chaincode.terms import choose_row
from pocl_chaincode.tracks import Resolution, resolve, turning_points
from pocl_chaincode.words import Why

MOST_VOID = 3
"""After this many void rounds in a row, a task pauses."""

SPARE_ROUNDS = 3
"""How many rounds a task may add at its end, for its tracks to catch up, before it pauses."""


def plan_next_round(state: State, task: Task) -> tuple[Progress, Resolution, Plan]:
    """Take a task on to its next round, under the members and rules of now."""
    progress, settings = state.need(PROGRESS, task.name), state.need(NETWORK).settings
    number, eras = progress.round + 1, progress.eras
    resolution = _resolve(state, task, number)
    if number <= task.rounds:
        row = choose_row(settings.protocol, progress.format)
        era = Era(number, resolution.active, settings.winners, row)
        eras = tuple(earlier for earlier in eras if earlier.start < number)
        if not (eras and replace(eras[-1], start=number) == era):
            eras = (*eras, era)
    plan = plan_round(state, task, eras, resolution, number)
    progress = replace(progress, round=number, eras=eras)
    state.put(PROGRESS, task.name, progress)
    state.put(SHORTCUTS, task.name, plan.shortcuts)
    if resolution.exclusions != state.get(EXCLUSIONS, task.name):
        state.put(EXCLUSIONS, task.name, resolution.exclusions)
    return progress, resolution, plan


def at_block(progress: Progress, block: int) -> Progress:
    spans = progress.spans
    if spans and progress.block == block - 1:
        spans = (*spans[:-1], (spans[-1][0], block))
    else:
        spans = (*spans, (block, block))
    return replace(progress, status="running", block=block, spans=spans)


def count_round(state: State, round: Round, task: Task, contests: Collection[Contest]) -> None:
    """Count a settled round, unless it was void: it had a void contest, and no track got through.

    One track that gets through is enough, or any miner could halt all others from its own track.
    """
    progress, step = state.need(PROGRESS, task.name), min(round.number, task.rounds)
    cause = next((contest.reason for contest in contests if contest.phase == Phase.VOID), "")
    if cause and not any(c.phase == Phase.DONE and c.step == step for c in contests):
        progress = replace(progress, round=round.number - 1, void=progress.void + 1)
        state.put(PROGRESS, task.name, progress)
        if progress.void >= MOST_VOID:
            leave_queue(state, task.name, "paused", cause)
        return
    state.put(PROGRESS, task.name, replace(progress, void=0))
    if not cause and _is_last(state, round, task):
        leave_queue(state, task.name, "finished")
    elif round.number >= task.rounds + SPARE_ROUNDS:
        leave_queue(state, task.name, "paused", cause or Why.RULES_CHANGING.code)


def leave_queue(
    state: State, name: str, status: Literal["paused", "finished", "cancelled"], cause: str = ""
) -> None:
    head = state.need(HEAD)
    state.put(HEAD, "", replace(head, queue=tuple(task for task in head.queue if task != name)))
    state.put(PROGRESS, name, replace(state.need(PROGRESS, name), status=status, cause=cause))


def _is_last(state: State, round: Round, task: Task) -> bool:
    is_early = round.number < task.rounds
    if is_early and not (round.tracks and all(track.converged for track in round.tracks)):
        return False
    held = (state.get(EXCLUSIONS, task.name) or Exclusions()).began
    coming = _resolve(state, task, round.number + 1).exclusions.began
    if not is_early:
        # A deep rule that was accepted while the task ran is owed its replay.
        return all(since > 1 or held.get(demand) == 1 for demand, since in coming.items())
    # Ending before a rule's turn would let one track's data decide another track's model.
    rules = (rule for rule in read_miners(state)[1] if rule.rule.task in (None, task.name))
    turns = (turn for turn in turning_points(rules) if round.number < turn <= task.rounds)
    return coming == held and not any(turns)


def _resolve(state: State, task: Task, round: int) -> Resolution:
    before = state.get(EXCLUSIONS, task.name) or Exclusions()
    return resolve(*read_miners(state), task.name, min(round, task.rounds), round, before)
