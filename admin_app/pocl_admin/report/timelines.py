"""Tracks through time: when each ran, and how miners moved from one to another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from pocl_admin.report.cells import Cell
from pocl_admin.report.names import name_some
from pocl_chaincode.records import Round, Track

COLOURS = 12
"""How many the style sheet has. The first is the one that most miners start on."""


class Move(Struct, frozen=True):
    """Primaries who came to a track from another."""

    round: Round
    source: Track
    miners: tuple[str, ...]
    kind: Literal["fork", "rejoin", "new members"]


class TrackTimeline(Struct):
    """One track, through the rounds in which it ran."""

    id: str
    colour: int
    rounds: list[Round] = []
    tracks: list[Track] = []
    """What it was in each of those rounds."""
    moves: list[Move] = []

    @property
    def label(self) -> str:
        return f"{self.id[:6]} {describe_track(self.rounds[-1], self.tracks[-1])}"

    def cell(self) -> Cell:
        return track_cell(self.rounds[-1], self.tracks[-1], self.colour)


def track_cell(round: Round, track: Track, colour: int | None = None) -> Cell:
    tone = "" if colour is None else f"c{colour}"
    return Cell("track", describe_track(round, track), track.id, tone)


def describe_track(round: Round, track: Track) -> str:
    left_out = {*round.miners, *round.withdrawn}.difference(track.members)
    text = f"without {name_some(left_out)}" if left_out else "all miners"
    if len(track.members) < len(left_out):
        text = f"only {name_some(track.members)}"
    # Tracks with the same members differ in withheld segments or in their past.
    twins = by_size([other for other in round.tracks if other.members == track.members])
    return text if twins[0].id == track.id else f"{text}, for {name_some(track.primaries)}"


def by_size(tracks: Sequence[Track]) -> list[Track]:
    return sorted(tracks, key=lambda track: (-len(track.primaries), -len(track.members)))


def trace_timelines(rounds: Sequence[Round]) -> dict[str, TrackTimeline]:
    """Every track by its id, in the order of first appearance."""
    timelines: dict[str, TrackTimeline] = {}
    before: Sequence[Track] = ()
    for round in rounds:
        is_same = _layout(round.tracks) == _layout(before)
        for track in round.tracks if is_same else by_size(round.tracks):
            if track.id not in timelines:
                timelines[track.id] = TrackTimeline(track.id, len(timelines) % COLOURS)
            timelines[track.id].rounds.append(round)
            timelines[track.id].tracks.append(track)
        if not is_same:
            for target, move in _find_moves(before, round):
                timelines[target].moves.append(move)
        before = round.tracks
    return timelines


def _layout(tracks: Sequence[Track]) -> list[tuple[str, tuple[str, ...]]]:
    return [(track.id, track.primaries) for track in tracks]


def _find_moves(before: Sequence[Track], round: Round) -> Iterator[tuple[str, Move]]:
    earlier = {track.id: track for track in before}
    homes = {name: track.id for track in before for name in track.primaries}
    flows: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for track in round.tracks:
        for name in track.primaries:
            if name in homes:
                flows[homes[name], track.id].append(name)
    outlets = Counter(source for source, _ in flows)
    inlets = Counter(target for _, target in flows)
    for (source, target), names in flows.items():
        if source != target:
            kind: Literal["fork", "rejoin", "new members"] = (
                "rejoin" if inlets[target] > 1 else "fork" if outlets[source] > 1 else "new members"
            )
            yield target, Move(round, earlier[source], tuple(names), kind)
