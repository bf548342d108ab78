"""Who trains with whom, how that came about, and whose influence is in a model."""

from collections.abc import Iterator, Sequence

from pocl_admin.report import cells, plots
from pocl_admin.report.cells import Cell
from pocl_admin.report.history import TaskHistory
from pocl_admin.report.names import in_order, name_some
from pocl_admin.report.parts import Part, Plot, Row, Table
from pocl_admin.report.timelines import TrackTimeline, by_size
from pocl_chaincode.records import Round, StandingRule, Track
from pocl_chaincode.tables import LINK, RULES
from pocl_ledger.ledger import Ledger
from pocl_ledger.lineages import Influence
from pocl_service.wording import show_steps

_MOST_TRACKS = 60
_MOST_COLUMNS = 200


def everything(ledger: Ledger, history: TaskHistory) -> list[Part]:
    return [
        timeline_plot(history),
        membership(ledger, history),
        rules(ledger, history),
        changes(history),
    ]


def timeline_plot(history: TaskHistory) -> Plot:
    timelines = sorted(history.timelines.values(), key=lambda timeline: -timeline.rounds[-1].number)
    kept = {timeline.id for timeline in timelines[:_MOST_TRACKS]}
    timelines = [timeline for timeline in history.timelines.values() if timeline.id in kept]
    rows = {timeline.id: row for row, timeline in enumerate(timelines)}
    traces = [_bars(timeline, rows[timeline.id]) for timeline in timelines]
    for kind, symbol, dash in (
        ("fork", "circle", "solid"),
        ("rejoin", "diamond", "dot"),
        ("new members", "square", "solid"),
    ):
        moves = [
            (move, rows[move.source.id], rows[timeline.id])
            for timeline in timelines
            for move in timeline.moves
            if move.kind == kind and move.source.id in rows
        ]
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": kind,
                "x": [x for move, *_ in moves for x in (*[move.round.number - 0.5] * 2, None)],
                "y": [y for _, source, target in moves for y in (source, target, None)],
                "text": [plots.text(name_some(m.miners, 8)) for m, *_ in moves for _ in range(3)],
                "line": {"color": "var(--soft)", "width": 1, "dash": dash},
                "marker": _marker(symbol, [0, 9, 0] * len(moves)),
                "hovertemplate": "%{fullData.name}: %{text}<extra></extra>",
                "showlegend": False,
            }
        )
        if moves:
            key = {"mode": "markers", "x": [None], "y": [None], "marker": _marker(symbol, 9)}
            traces.append({"type": "scatter", "name": kind, **key})
    catch_ups = [
        (summary.round.number, rows[track], cells.plural(steps, "step"))
        for summary in history.summaries
        for track, steps in summary.catch_ups.items()
        if track in rows
    ]
    voids = [
        (round.number, rows[timeline.id], "played again next round")
        for timeline in timelines
        for round, track in zip(timeline.rounds, timeline.tracks, strict=True)
        if track.void
    ]
    for name, symbol, marks in (("catch-up", "triangle-left", catch_ups), ("void", "x", voids)):
        if marks:
            x, y, text = zip(*marks, strict=True)
            traces.append(
                {"type": "scatter", "mode": "markers", "name": name, "x": x, "y": y, "text": text}
                | {"marker": _marker(symbol, 12)}
                | {"hovertemplate": "round %{x}, %{fullData.name}: %{text}<extra></extra>"}
            )
    y_axis = {
        "tickvals": list(rows.values()),
        "ticktext": [plots.text(timeline.label) for timeline in timelines],
        "range": [len(rows) - 0.5, -0.5],
        "showgrid": False,
    }
    figure = plots.figure(
        traces if timelines else [],
        plots.round_axis(history.rounds) | {"showgrid": True},
        y_axis,
        height=100 + len(rows) * 30,
        barmode="overlay",
        showlegend=True,
        meta={"narrow_ticks": [timeline.id[:6] for timeline in timelines]},
    )
    spans = (span for timeline in history.timelines.values() for span in _spans(timeline))
    columns = ["track", "from round", "to round", "primaries", "background"]
    numbers = Table.untitled(columns, spans, _span_row)
    note = "Primaries own a track's model. Background members train it too, but own another."
    if len(history.timelines) > len(timelines):
        note += f" The latest {len(timelines)} tracks are shown; the CSV has all."
    return Plot("timeline", "Timeline", figure, numbers, note)


def _span_row(span: tuple[int, int, Track]) -> Row:
    first, last, track = span
    groups = track.primaries, _background(track)
    return [track.id, first, last, *(cells.members(in_order(group)) for group in groups)]


def _marker(symbol: str, size: object) -> dict[str, object]:
    outline = {"color": "var(--ink)", "width": 1.2}
    return {"symbol": symbol, "size": size, "color": "var(--card)", "line": outline, "opacity": 1}


def _background(track: Track) -> set[str]:
    return set(track.members) - set(track.primaries)


def _caption(track: Track) -> str:
    count, others = len(track.primaries), len(_background(track))
    owners = name_some(track.primaries) if count <= 3 else f"{count} primaries"
    return f"{owners} + {others} background" if others else owners


def _spans(timeline: TrackTimeline) -> Iterator[tuple[int, int, Track]]:
    """Each unbroken run of rounds with the same primaries: its first, its last, and the track."""
    first, before = timeline.rounds[0].number, timeline.tracks[0]
    last = first - 1
    for round, track in zip(timeline.rounds, timeline.tracks, strict=True):
        if round.number != last + 1 or track.primaries != before.primaries:
            yield first, last, before
            first, before = round.number, track
        last = round.number
    yield first, last, before


def _bars(timeline: TrackTimeline, row: int) -> plots.Trace:
    spans, paint = list(_spans(timeline)), plots.colour(timeline.colour)
    return {
        "type": "bar",
        "orientation": "h",
        "y": [row] * len(spans),
        "base": [first - 0.5 for first, _, _ in spans],
        "x": [last - first + 1 for first, last, _ in spans],
        "width": 0.8,
        "text": [plots.text(_caption(track)) for *_, track in spans],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "textfont": {"color": "var(--ink)", "size": 11},
        "hovertext": [
            f"rounds {first} to {last}<br>primary: {plots.text(name_some(track.primaries, 10))}"
            f"<br>background: {plots.text(name_some(_background(track), 10)) or 'none'}"
            for first, last, track in spans
        ],
        "hoverinfo": "text",
        "marker": {"color": paint, "opacity": 0.3, "line": {"color": "var(--card)", "width": 3}},
        "showlegend": False,
    }


def membership(ledger: Ledger, history: TaskHistory) -> Table:
    tracks = by_size(history.rounds[-1].tracks) if history.rounds else []
    links = ledger.get_many(LINK, (track.contest for track in tracks))
    names = history.miners[:_MOST_COLUMNS]

    def row(track: Track) -> Row:
        timeline, roster = history.timelines[track.id], links[track.contest].roster
        return [timeline.cell(), *(_seat(timeline, name, roster.get(name, ())) for name in names)]

    note = "● primary, ○ background, × left out, and * with a segment withheld."
    if len(history.miners) > len(names):
        note += f" The first {len(names)} miners are shown; the timeline's CSV has all."
    return Table.of(
        "membership",
        "Members in the latest round",
        ["track", *names],
        tracks,
        row,
        note=note,
        look="matrix",
    )


def _seat(timeline: TrackTimeline, name: str, withheld: Sequence[str]) -> Cell:
    track = timeline.tracks[-1]
    if name not in track.members:
        return Cell("mark", "×", "left out", "out")
    sign, role = ("●", "primary") if name in track.primaries else ("○", "background")
    if withheld:
        sign, role = f"{sign}*", f"{role}, withholding {', '.join(withheld)}"
    return Cell("mark", sign, role, f"c{timeline.colour}")


def rules(ledger: Ledger, history: TaskHistory, only: str | None = None) -> Table:
    by_miner = ledger.rows(RULES)

    def row(standing: StandingRule) -> Row:
        rule = standing.rule
        targets = cells.members(in_order(rule.targets)) if rule.targets else None
        until = "on" if rule.until_round is None else f"to {rule.until_round}"
        return [
            cells.member(standing.miner),
            cells.badge(rule.type),
            targets or cells.pairs(rule.attributes) or "everyone",
            rule.segment,
            f"{rule.from_round} {until}",
            rule.depth,
            cells.code(standing.id),
        ]

    return Table.of(
        "rules",
        "Rules",
        ["miner", "type", "target", "segment", "rounds", "depth", "id"],
        (
            standing
            for name in in_order(by_miner)
            for standing in by_miner[name]
            if standing.rule.task in (None, history.task.name) and only in (None, name)
        ),
        row,
        empty="No rule stands.",
        note="A revoked rule is not listed.",
    )


def changes(history: TaskHistory) -> Table:
    found: list[tuple[Round, str, TrackTimeline, str]] = []
    for timeline in history.timelines.values():
        for move in timeline.moves:
            who = f"{name_some(move.miners, 6)} came from {move.source.id[:6]}"
            found.append((move.round, move.kind, timeline, who))
    for summary in history.summaries:
        for track, steps in summary.catch_ups.items():
            played = f"played {cells.plural(steps, 'earlier step')}, unpaid"
            found.append((summary.round, "catch-up", history.timelines[track], played))

    def row(change: tuple[Round, str, TrackTimeline, str]) -> Row:
        round, what, timeline, detail = change
        return [cells.block(round.block, round.number), cells.badge(what), timeline.cell(), detail]

    return Table.of(
        "changes",
        "Forks, catch-ups and rejoins",
        ["round", "what", "track", "detail"],
        sorted(found, key=lambda change: -change[0].number),
        row,
        empty="No miner has changed its track.",
    )


def influence(parts: Sequence[Influence]) -> Table:
    place = {name: at for at, name in enumerate(in_order({part.miner for part in parts}))}
    most = max((len(part.wins) for part in parts), default=0)

    def row(part: Influence) -> Row:
        return [
            cells.member(part.miner),
            cells.several(show_steps(part.steps).split(", "), 6),
            cells.count(len(part.wins), most),
            ", ".join(part.withheld),
        ]

    return Table.of(
        "influence",
        "Whose influence is in it",
        ["miner", "took part in steps", "times averaged in", "withheld"],
        sorted(parts, key=lambda part: place[part.miner]),
        row,
        empty="These are the task's first weights, as its requester gave them.",
        note="To propose is to influence, since a miner's norms and ballots help decide who wins.",
    )
