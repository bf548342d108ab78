"""Lineages: which finished contests a model may descend from, and which must still be played.

A lineage follows from the rules now in force and from nothing that any miner's data can change.
That is what makes isolation and forgetting exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Contest, Era, Link, Model, Roster, Task, Track
from pocl_chaincode.state import State
from pocl_chaincode.tables import CHILDREN, LINK, MAKER, SHORTCUTS
from pocl_chaincode.tracks import Bar, Resolution, calculate_roster, is_within


@dataclass
class Plan:
    """What a round has to do. Contests come after their parents."""

    tracks: list[Track] = field(default_factory=list)
    contests: dict[str, Contest] = field(default_factory=dict)
    shortcuts: dict[str, str] = field(default_factory=dict)


def first_link(task: Task) -> Link:
    root = digest("task", task.name)
    return Link(root, root, root, 0, {}, Model(task.weights), task=task.name)


def plan_round(
    state: State, task: Task, eras: Sequence[Era], resolution: Resolution, step: int, round: int
) -> Plan:
    """Lead each group's lineage up to `step`. Groups that end on one contest share a track."""
    plan = Plan()
    tracks: dict[tuple[str, str], Track] = {}
    shortcuts = state.get(SHORTCUTS, task.name) or {}
    active = digest(resolution.active)
    for own, primaries in resolution.groups.items():
        bars = own | resolution.common
        allowed = calculate_roster(resolution.active, bars, round)
        terms = digest(sorted(bars), active)
        known = state.get(LINK, shortcuts[terms]) if terms in shortcuts else None
        finished = known or first_link(task)
        tip: Link | Contest = finished
        for next_step in range(finished.step + 1, step + 1):
            if finished.model.converged:
                break
            era = next(era for era in reversed(eras) if era.start <= next_step)
            roster = {miner: allowed[miner] for miner in era.miners if miner in allowed}
            if tip is finished and (link := _reusable(state, tip, next_step, era, bars, roster)):
                tip = finished = link
            elif roster:
                contest = _new_contest(task, tip, next_step, roster, era, next_step < step)
                wanted = calculate_roster(era.miners, bars, next_step)
                left_out = {*wanted, *plan.contests.get(contest.id, contest).left_out} - {*roster}
                tip = plan.contests[contest.id] = replace(contest, left_out=tuple(sorted(left_out)))
        plan.shortcuts[terms] = tip.id

        track = _track_id(tip, allowed)
        if shared := tracks.get((tip.id, track)):
            primaries = sorted([*shared.primaries, *primaries])
        tracks[tip.id, track] = at_link(
            Track(track, tuple(allowed), tuple(primaries), tip.id, 0, ""), finished, tip.id
        )
    plan.tracks = sorted(tracks.values(), key=lambda track: (track.members, track.primaries))
    return plan


def at_link(track: Track, link: Link, contest: str) -> Track:
    """The track, holding a finished contest's model."""
    return replace(
        track,
        contest=contest,
        step=link.step,
        model=link.model.weights,
        metrics=link.model.metrics,
        converged=link.model.converged,
    )


def add_link(state: State, link: Link) -> None:
    state.put(LINK, link.id, link)
    state.put(MAKER, link.model.weights, (*(state.get(MAKER, link.model.weights) or ()), link.id))
    if link.step:
        state.put(CHILDREN, link.parent, (*(state.get(CHILDREN, link.parent) or ()), link.id))


def _reusable(
    state: State, parent: Link, step: int, era: Era, bars: frozenset[Bar], playable: Roster
) -> Link | None:
    """The fullest finished contest that ran nobody after a bar on them began.

    It must hold at least those who could play it now, or it is some other miner's narrower track.
    """
    children = state.get_many(LINK, state.get(CHILDREN, parent.id) or ())
    fitting = [
        link
        for link in children.values()
        if link.step == step
        and is_within(playable, link.roster)
        and is_within(link.roster, calculate_roster(era.miners, bars, link.round))
    ]
    return min(fitting, key=_narrowness, default=None)


def _narrowness(link: Link) -> tuple[int, int, int, str]:
    return -len(link.roster), sum(map(len, link.roster.values())), link.round, link.id


def _new_contest(
    task: Task, parent: Link | Contest, step: int, roster: Roster, era: Era, catch_up: bool
) -> Contest:
    return Contest(
        id=digest("contest", task.name, parent.id, step, roster),
        parent=parent.id,
        track=_track_id(parent, roster),
        step=step,
        roster=roster,
        seats=era.winners,
        protocol=era.protocol,
        catch_up=catch_up,
    )


def _track_id(parent: Link | Contest, roster: Roster) -> str:
    """A track keeps its id for as long as its roster stays the same."""
    return parent.track if parent.roster == roster else digest("track", parent.id, roster)
