"""A round: open it, keep its contests moving, and settle it."""

from collections import Counter
from typing import Literal

from msgspec.structs import replace

from pocl_chaincode.calls import StartRound
from pocl_chaincode.lineage import Plan, at_link, plan_round
from pocl_chaincode.money import credit, settle_transfers, take_chunks
from pocl_chaincode.phases import OPEN, begin, close_phase, end
from pocl_chaincode.records import Contest, Era, Member, Phase, Progress, Round, Task, Track
from pocl_chaincode.rewards import calculate_rewards
from pocl_chaincode.rules import read_miners
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import (
    CONTEST,
    HEAD,
    LINK,
    NETWORK,
    PROGRESS,
    ROUND,
    SHORTCUTS,
    TASK,
    contest_row,
)
from pocl_chaincode.tracks import Resolution, resolve, turning_points

SPARE_ROUNDS = 3
"""How many rounds a task may add at its end, to play void contests again."""


def start_round(state: State, sender: Member, call: StartRound) -> None:
    """Open the next round of the task at the head of the queue."""
    head = state.need(HEAD)
    if head.open:
        raise Refused(f"the round of block {head.block} is still open")
    if call.block != head.block + 1:
        raise Refused(f"the next block is {head.block + 1}, not {call.block}")
    if not head.queue:
        raise Refused("no task is queued: submit one")
    task = state.need(TASK, head.queue[0])
    progress, resolution, plan = calculate_next_round(state, task)
    if not resolution.active and not resolution.withdrawn:
        raise Refused("the network has no miner: admit one")
    round = Round(
        block=call.block,
        task=task.name,
        number=progress.round,
        opened=state.time,
        tracks=tuple(plan.tracks),
        contests=tuple(plan.contests),
        miners=resolution.active,
        withdrawn=resolution.withdrawn,
    )
    take_chunks(state, call.chunks)
    state.put(PROGRESS, task.name, replace(progress, status="running", block=round.block))
    state.put(SHORTCUTS, task.name, plan.shortcuts)
    state.put(HEAD, "", replace(head, block=round.block, open=True))
    state.put(ROUND, round.block, round)
    for contest in plan.contests.values():
        state.put(CONTEST, contest_row(round.block, contest.id), contest)
    advance_round(state, round)


def calculate_next_round(state: State, task: Task) -> tuple[Progress, Resolution, Plan]:
    """What a task's next round would be, under the members and rules of now."""
    progress, settings = state.need(PROGRESS, task.name), state.need(NETWORK).settings
    number = progress.round + 1
    step = min(number, task.rounds)
    resolution = resolve(*read_miners(state), task.name, step, number)
    eras = progress.eras
    era = Era(step, resolution.active, settings.winners, settings.protocol)
    if number == step and not (eras and replace(eras[-1], start=step) == era):
        eras = (*eras, era)
    plan = plan_round(state, task, eras, resolution, step, number)
    return replace(progress, round=number, eras=eras), resolution, plan


def advance_round(state: State, round: Round) -> None:
    """Close each phase that waits for nobody, begin what can begin, and settle when all is over."""
    task, contests = state.need(TASK, round.task), read_contests(state, round)
    # Tracks that begin from one model share their trainings, so none reveals before the rest.
    sealed = {_origin(c) for c in contests.values() if c.phase == Phase.PROPOSE and c.waiting}
    for before in list(contests.values()):
        contest = before
        if contest.phase == Phase.QUEUED:
            contest = _follow_parent(state, contest, contests.get(contest.parent))
        while contest.phase in OPEN and not contest.waiting:
            if contest.phase == Phase.PROPOSE and _origin(contest) in sealed:
                break
            contest = close_phase(state, round, task, contest)
        if contest is not before:
            contests[contest.id] = contest
            state.put(CONTEST, contest_row(round.block, contest.id), contest)
    if not any(contest.phase in (Phase.QUEUED, *OPEN) for contest in contests.values()):
        _settle(state, round, task, contests)


def abandon_round(state: State, reason: str) -> None:
    round = state.need(ROUND, state.need(HEAD).block)
    for contest in read_contests(state, round).values():
        if contest.phase in (Phase.QUEUED, *OPEN):
            void = end(state, contest, Phase.VOID, reason)
            state.put(CONTEST, contest_row(round.block, contest.id), void)
    advance_round(state, round)


def end_task(state: State, name: str, status: Literal["finished", "cancelled"]) -> None:
    head = state.need(HEAD)
    state.put(HEAD, "", replace(head, queue=tuple(task for task in head.queue if task != name)))
    state.put(PROGRESS, name, replace(state.need(PROGRESS, name), status=status))


def read_contests(state: State, round: Round) -> dict[str, Contest]:
    rows = [contest_row(round.block, contest) for contest in round.contests]
    return {contest.id: contest for contest in state.get_many(CONTEST, rows).values()}


def _origin(contest: Contest) -> tuple[int, str | None]:
    return contest.step, contest.base.weights if contest.base else None


def _follow_parent(state: State, contest: Contest, parent: Contest | None) -> Contest:
    if parent is None or parent.phase == Phase.DONE:
        base = state.need(LINK, contest.parent).model
        if base.converged:
            return end(state, contest, Phase.SKIPPED, "its lineage has converged")
        return begin(state, contest, base)
    if parent.phase == Phase.VOID:
        return end(state, contest, Phase.VOID, "an earlier step was void")
    if parent.phase == Phase.SKIPPED:
        return end(state, contest, Phase.SKIPPED, parent.reason)
    return contest


def _settle(state: State, round: Round, task: Task, contests: dict[str, Contest]) -> None:
    """Pay the winners, make the block, and end the task if this was its last round."""
    last = [contest for contest in contests.values() if not contest.catch_up]
    rate = state.need(NETWORK).settings.reward_rate
    rewards = calculate_rewards(last, round.tracks, task.sizes, rate)
    seats = Counter(name for c in last if c.verdict for name in c.verdict.winners)
    credit(state, rewards)
    tracks = tuple(_finish_track(state, track, contests) for track in round.tracks)
    round = replace(round, settled=state.time, tracks=tracks, seats=dict(seats), rewards=rewards)
    state.put(ROUND, round.block, settle_transfers(state, round, seats))
    head = state.need(HEAD)
    state.put(HEAD, "", replace(head, open=False, rewards=head.rewards + sum(rewards.values())))
    if _is_last(state, round, task):
        end_task(state, task.name, "finished")


def _finish_track(state: State, track: Track, contests: dict[str, Contest]) -> Track:
    """A track whose contest did not finish keeps the last model of its lineage that did."""
    tip = contests.get(track.contest)
    reached = track.contest
    while reached in contests and contests[reached].phase != Phase.DONE:
        reached = contests[reached].parent
    return replace(
        at_link(track, state.need(LINK, reached), reached),
        winners=tip.verdict.winners if tip and tip.verdict else (),
        void=tip is not None and tip.phase == Phase.VOID,
    )


def _is_last(state: State, round: Round, task: Task) -> bool:
    if round.number >= task.rounds:
        is_short = any(track.void for track in round.tracks)
        return not is_short or round.number >= task.rounds + SPARE_ROUNDS
    if not (round.tracks and all(track.converged for track in round.tracks)):
        return False
    # Ending before a rule's turn would let one track's data decide another track's model.
    rules = (rule for rule in read_miners(state)[1] if rule.rule.task in (None, task.name))
    return not any(round.number < turn <= task.rounds for turn in turning_points(rules))
