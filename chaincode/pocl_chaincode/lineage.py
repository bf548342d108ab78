"""Lineages: which finished contests a model may descend from, and which must still be played.

A lineage follows from the rules now in force and from nothing that any miner's data can change.
That is what makes isolation and forgetting exact.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Bar, Contest, Era, Link, Model, Roster, Round, Task, Track
from pocl_chaincode.state import State
from pocl_chaincode.tables import CHILDREN, EXCLUSIONS, LINK, MAKER, PROGRESS, SHORTCUTS
from pocl_chaincode.tracks import Resolution, calculate_roster, is_within


@dataclass
class Plan:
    """What a round has to do. Contests come after their parents."""

    tracks: list[Track] = field(default_factory=list)
    contests: dict[str, Contest] = field(default_factory=dict)
    starts: dict[str, str] = field(default_factory=dict)
    """For each track's last contest, the finished one from which the round leads to it."""
    shortcuts: dict[str, str] = field(default_factory=dict)


def first_link(task: Task) -> Link:
    root = digest("task", task.name)
    return Link(root, root, root, 0, {}, Model(task.weights), task=task.name)


def plan_round(
    state: State, task: Task, eras: Sequence[Era], resolution: Resolution, round: int
) -> Plan:
    """Work out where each group's lineage ends after this round, and which contests lead there.

    A group follows finished contests from the task's first weights for as long as its bars allow
    one. From there on, its own miners must play each step up to the round's. A contest's id follows
    from its parent and its roster, so groups that need the same contest name the same one, and
    groups that end on the same one share a track. A shortcut saves the walk for a group whose bars
    and miners are those of the round before.
    """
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
        for step, era, roster in _steps_after(finished.step, task, eras, allowed, round):
            if finished.model.converged:
                break
            if link := _reusable(state, finished, step, era, bars, roster):
                finished = link
            elif roster:
                break
        tip: Link | Contest = finished
        for tip in _contests_after(finished, task, eras, allowed, round):
            plan.contests[tip.id] = tip
        plan.starts[tip.id] = finished.id
        plan.shortcuts[terms] = tip.id

        track = _track_id(tip, allowed)
        if shared := tracks.get((tip.id, track)):
            primaries = sorted([*shared.primaries, *primaries])
        tracks[tip.id, track] = at_link(
            Track(track, tuple(allowed), tuple(primaries), tip.id, 0, ""), finished, tip.id
        )
    plan.tracks = sorted(tracks.values(), key=lambda track: (track.members, track.primaries))
    return plan


def find_next_contests(
    state: State, round: Round, task: Task, links: Mapping[int, Link]
) -> dict[int, Contest]:
    """For tracks that have come to these links, by their places, the contests to play next."""
    eras, exclusions = state.need(PROGRESS, task.name).eras, state.need(EXCLUSIONS, task.name)
    own_bars = {name: bars for bars, names in exclusions.groups for name in names}
    contests: dict[int, Contest] = {}
    left_out: dict[str, set[str]] = {}
    for place, link in links.items():
        groups = {own_bars.get(name, ()) for name in round.tracks[place].primaries}
        # The groups of one track differ only in when their bars began.
        allowed = calculate_roster(round.miners, min(groups) + exclusions.common, round.number)
        if contest := next(_contests_after(link, task, eras, allowed, round.number), None):
            contests[place] = contest
            miners = _find_era(eras, contest.step).miners
            for own in groups:
                wanted = calculate_roster(miners, own + exclusions.common, contest.step)
                left_out.setdefault(contest.id, set()).update(wanted.keys() - contest.roster)
    return {
        place: replace(contest, left_out=tuple(sorted(left_out[contest.id])))
        for place, contest in contests.items()
    }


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
    state: State, parent: Link, step: int, era: Era, bars: Collection[Bar], playable: Roster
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


def _steps_after(
    reached: int, task: Task, eras: Sequence[Era], allowed: Roster, round: int
) -> Iterator[tuple[int, Era, Roster]]:
    """Each step up to the round's, with those of its miners who are still allowed."""
    for step in range(reached + 1, min(round, task.rounds) + 1):
        era = _find_era(eras, step)
        yield step, era, {miner: allowed[miner] for miner in era.miners if miner in allowed}


def _find_era(eras: Sequence[Era], step: int) -> Era:
    return next(era for era in reversed(eras) if era.start <= step)


def _contests_after(
    link: Link, task: Task, eras: Sequence[Era], allowed: Roster, round: int
) -> Iterator[Contest]:
    """The contests that lead on from a finished one. A step that nobody may play has none."""
    parent: Link | Contest = link
    for step, era, roster in _steps_after(link.step, task, eras, allowed, round):
        if link.model.converged:
            return
        if roster:
            parent = Contest(
                id=digest("contest", task.name, parent.id, step, roster),
                parent=parent.id,
                track=_track_id(parent, roster),
                step=step,
                roster=roster,
                seats=era.winners,
                protocol=era.protocol,
                catch_up=step < round,
            )
            yield parent


def _track_id(parent: Link | Contest, roster: Roster) -> str:
    """A track keeps its id for as long as its roster stays the same."""
    return parent.track if parent.roster == roster else digest("track", parent.id, roster)
