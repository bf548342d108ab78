"""A round: open it, keep its contests moving, and settle it.

Each track has one contest under way. A track that must catch up begins the next when that one has
finished, so a round never reads or writes more than a contest for each track at once.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from pocl_chaincode.calls import StartRound
from pocl_chaincode.lineage import at_link, find_next_contests
from pocl_chaincode.money import credit, settle_transfers, take_chunks
from pocl_chaincode.phases import OPEN, begin, close_phase
from pocl_chaincode.progress import at_block, count_round, plan_next_round
from pocl_chaincode.records import Contest, Member, Phase, Round, Task, Track
from pocl_chaincode.rewards import calculate_rewards
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import (
    CONTEST,
    DIRECTORY,
    HEAD,
    LINK,
    NETWORK,
    PROGRESS,
    ROUND,
    SHORTCUTS,
    TASK,
    contest_row,
)
from pocl_chaincode.words import Why


def start_round(state: State, sender: Member, call: StartRound) -> None:
    """Open the next round of the task at the head of the queue."""
    head = state.need(HEAD)
    if head.open:
        raise Refused(Why.ROUND_OPEN, block=head.block)
    if call.block != head.block + 1:
        raise Refused(Why.WRONG_BLOCK, next=head.block + 1, block=call.block)
    if not head.queue:
        raise Refused(Why.EMPTY_QUEUE)
    task = state.need(TASK, head.queue[0])
    progress, resolution, plan = plan_next_round(state, task)
    if not resolution.active and not resolution.withdrawn:
        raise Refused(Why.NO_MINERS)
    if not state.need(DIRECTORY).aggregators:
        raise Refused(Why.NO_AGGREGATORS)
    round = Round(
        block=call.block,
        task=task.name,
        number=progress.round,
        opened=state.time,
        tracks=tuple(plan.tracks),
        contests=(),
        miners=resolution.active,
        withdrawn=resolution.withdrawn,
    )
    take_chunks(state, call.chunks)
    state.put(PROGRESS, task.name, at_block(progress, round.block))
    state.put(HEAD, "", replace(head, block=round.block, open=True))
    starts = {place: plan.starts[track.contest] for place, track in enumerate(round.tracks)}
    advance_round(state, _play_on(state, round, task, starts))


def advance_round(state: State, round: Round) -> None:
    """Close each phase that waits for nobody, begin what can begin, and settle when all is over."""
    task = state.need(TASK, round.task)
    while True:
        contests = _close_phases(state, round, task)
        finished = {
            place: track.playing
            for place, track in enumerate(round.tracks)
            if track.playing and track.playing != track.contest and contests[track.playing].result
        }
        if not finished:
            break
        round = _play_on(state, round, task, finished)
    if not any(contest.phase in OPEN for contest in contests.values()):
        _settle(state, round, task, contests)


def amend_round(state: State, amend: Callable[[Contest], Contest]) -> None:
    """Change every open contest, for a decision that cannot wait for the next round."""
    head = state.need(HEAD)
    if head.open:
        round = state.need(ROUND, head.block)
        for contest in read_contests(state, round).values():
            if contest.phase in OPEN:
                state.put(CONTEST, contest_row(round.block, contest.id), amend(contest))
        advance_round(state, round)


def read_contests(state: State, round: Round) -> dict[str, Contest]:
    rows = [contest_row(round.block, contest) for contest in round.contests]
    return {contest.id: contest for contest in state.get_many(CONTEST, rows).values()}


def _close_phases(state: State, round: Round, task: Task) -> dict[str, Contest]:
    contests = read_contests(state, round)
    # Tracks that begin from one model share their trainings, so none reveals before the rest.
    sealed = {_origin(c) for c in contests.values() if c.phase == Phase.PROPOSE and c.waiting}
    for before in list(contests.values()):
        contest = before
        while contest.phase in OPEN and not contest.waiting:
            if contest.phase == Phase.PROPOSE and _origin(contest) in sealed:
                break
            contest = close_phase(state, round, task, contest)
        if contest is not before:
            contests[contest.id] = contest
            state.put(CONTEST, contest_row(round.block, contest.id), contest)
    return contests


def _origin(contest: Contest) -> tuple[int, str | None]:
    return contest.step, contest.base.weights if contest.base else None


def _play_on(state: State, round: Round, task: Task, reached: Mapping[int, str]) -> Round:
    """Begin the next contest of some tracks, given by their places, each from a finished one."""
    links = {place: state.need(LINK, link) for place, link in reached.items()}
    following = find_next_contests(state, round, task, links)
    tracks = list(round.tracks)
    for place, link in links.items():
        if contest := following.get(place):
            track = at_link(tracks[place], link, tracks[place].contest)
            tracks[place] = replace(track, playing=contest.id)
            begun = begin(state, round, contest, link.model)
            state.put(CONTEST, contest_row(round.block, contest.id), begun)
        else:
            tracks[place] = at_link(tracks[place], link, link.id)
    contests = tuple(dict.fromkeys(track.playing for track in tracks if track.playing))
    caught_up = round.caught_up + len({*round.contests} - {*contests})
    round = replace(round, tracks=tuple(tracks), contests=contests, caught_up=caught_up)
    state.put(ROUND, round.block, round)
    return round


def _settle(state: State, round: Round, task: Task, contests: dict[str, Contest]) -> None:
    """Pay the winners, make the block, and count the round."""
    paid = [contest for contest in contests.values() if not contest.catch_up]
    rate = state.need(NETWORK).settings.reward_rate
    earned = calculate_rewards(paid, round.tracks, task.sizes, rate)
    rewards = {name: amount for name, amount in earned.items() if name not in round.removed}
    seats = Counter(name for c in paid if c.verdict for name in c.verdict.winners)
    credit(state, rewards)
    tracks = tuple(_finish_track(state, track, contests) for track in round.tracks)
    if any(track.void for track in tracks):
        _shorten_shortcuts(state, task, round.tracks, tracks)
    round = replace(round, settled=state.time, tracks=tracks, seats=dict(seats), rewards=rewards)
    state.put(ROUND, round.block, settle_transfers(state, round, seats))
    head = state.need(HEAD)
    state.put(HEAD, "", replace(head, open=False, rewards=head.rewards + sum(rewards.values())))
    count_round(state, round, task, contests.values())


def _finish_track(state: State, track: Track, contests: dict[str, Contest]) -> Track:
    """A track whose contest did not finish keeps the last model of its lineage that did."""
    if track.playing is None:
        return track
    contest = contests[track.playing]
    reached = contest.id if contest.result else contest.parent
    return replace(
        at_link(track, state.need(LINK, reached), reached),
        winners=contest.verdict.winners if contest.verdict else (),
        void=contest.phase == Phase.VOID,
    )


def _shorten_shortcuts(
    state: State, task: Task, planned: tuple[Track, ...], settled: tuple[Track, ...]
) -> None:
    """Or the next round would look for a void track's place from the task's first weights on."""
    reached = {goal.contest: track.contest for goal, track in zip(planned, settled, strict=True)}
    shortcuts = state.need(SHORTCUTS, task.name).items()
    state.put(SHORTCUTS, task.name, {terms: reached.get(goal, goal) for terms, goal in shortcuts})
