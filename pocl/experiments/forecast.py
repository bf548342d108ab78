"""What rules would do, worked out by the contracts on a state that is then thrown away."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pocl_chaincode.lineage import add_link, find_next_contests, first_link
from pocl_chaincode.phases import OPEN
from pocl_chaincode.progress import plan_next_round
from pocl_chaincode.records import (
    Contest,
    Directory,
    Link,
    Member,
    Model,
    Network,
    Progress,
    Role,
    Round,
    Settings,
    StandingRule,
    Task,
    Track,
)
from pocl_chaincode.rounds import read_contests
from pocl_chaincode.state import State
from pocl_chaincode.tables import (
    DIRECTORY,
    HEAD,
    MEMBER,
    NETWORK,
    PROGRESS,
    ROUND,
    RULES,
)

if TYPE_CHECKING:
    from pocl.experiments.experiment import Experiment


@dataclass(frozen=True)
class Forecast:
    """One round, if every contest up to it finishes."""

    round: int
    tracks: list[Track]
    withdrawn: tuple[str, ...]
    contests: int
    trainings: int


def forecast(state: State, task: Task, until: int) -> Iterator[Forecast]:
    head, progress = state.get(HEAD), state.need(PROGRESS, task.name)
    if head and head.open and head.block == progress.block:
        _finish_round(state, state.need(ROUND, head.block), task)
    while progress.round < until:
        progress, resolution, plan = plan_next_round(state, task)
        trainings: dict[tuple[str, int], set[tuple[str, tuple[str, ...]]]] = {}
        for contest in plan.contests.values():
            _finish(state, contest, progress.round)
            trainings.setdefault((contest.parent, contest.step), set()).update(
                contest.roster.items()
            )
        count = sum(map(len, trainings.values()))
        yield Forecast(progress.round, plan.tracks, resolution.withdrawn, len(plan.contests), count)


def forecast_experiment(experiment: "Experiment", rounds: int) -> Iterator[Forecast]:
    state = State(lambda keys: [None] * len(keys))
    task = Task("experiment", "", "", (1,), rounds)
    state.put(NETWORK, "", Network("experiment", {}, Settings(), 0))
    state.put(DIRECTORY, "", Directory(tuple(miner.name for miner in experiment.miners)))
    state.put(PROGRESS, task.name, Progress(""))
    for miner in experiment.miners:
        state.put(MEMBER, miner.name, Member(miner.name, Role.MINER, "", None, miner.attributes))
    for name, rule in experiment.rules:
        state.put(RULES, name, (*(state.get(RULES, name) or ()), StandingRule("", name, rule)))
    add_link(state, first_link(task))
    return forecast(state, task, rounds)


def _finish_round(state: State, round: Round, task: Task) -> None:
    contests = read_contests(state, round)
    playing = {at: contests[t.playing] for at, t in enumerate(round.tracks) if t.playing}
    playing = {at: contest for at, contest in playing.items() if contest.phase in OPEN}
    while playing:
        links = {at: _finish(state, contest, round.number) for at, contest in playing.items()}
        playing = find_next_contests(state, round, task, links)


def _finish(state: State, contest: Contest, round: int) -> Link:
    model = Model(contest.id)
    link = Link(
        contest.id, contest.parent, contest.track, contest.step, contest.roster, model, round
    )
    add_link(state, link)
    return link
