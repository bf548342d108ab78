"""Who trains with whom, how that came about, and whose influence is in a model."""

from collections.abc import Iterator, Sequence

from pocl_admin.report import cells, plots
from pocl_admin.report.cells import Cell
from pocl_admin.report.history import Story
from pocl_admin.report.names import in_order, name_some
from pocl_admin.report.parts import Part, Plot, Row, Table
from pocl_admin.report.strands import Strand, by_size
from pocl_chaincode.records import Round, StandingRule, Track
from pocl_chaincode.tables import LINK, RULES
from pocl_ledger.ledger import Ledger
from pocl_ledger.lineages import Influence
from pocl_service.wording import show_steps

_MOST_TRACKS = 60
_MOST_COLUMNS = 200


def everything(ledger: Ledger, story: Story) -> list[Part]:
    return [timeline(story), membership(ledger, story), rules(ledger, story), changes(story)]


def timeline(story: Story) -> Plot:
    strands = sorted(story.strands.values(), key=lambda strand: -strand.rounds[-1].number)
    kept = {strand.id for strand in strands[:_MOST_TRACKS]}
    strands = [strand for strand in story.strands.values() if strand.id in kept]
    rows = {strand.id: row for row, strand in enumerate(strands)}
    traces = [_bars(strand, rows[strand.id]) for strand in strands]
    for kind, symbol, dash in (
        ("fork", "circle", "solid"),
        ("rejoin", "diamond", "dot"),
        ("new members", "square", "solid"),
    ):
        moves = [
            (move, rows[move.source.id], rows[strand.id])
            for strand in strands
            for move in strand.moves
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
        (recap.round.number, rows[track], cells.plural(steps, "step"))
        for recap in story.recaps
        for track, steps in recap.catch_ups.items()
        if track in rows
    ]
    voids = [
        (round.number, rows[strand.id], "played again next round")
        for strand in strands
        for round, track in zip(strand.rounds, strand.tracks, strict=True)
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
        "ticktext": [plots.text(strand.label) for strand in strands],
        "range": [len(rows) - 0.5, -0.5],
        "showgrid": False,
    }
    figure = plots.figure(
        traces if strands else [],
        plots.round_axis(story.rounds) | {"showgrid": True},
        y_axis,
        height=100 + len(rows) * 30,
        barmode="overlay",
        showlegend=True,
        meta={"narrow_ticks": [strand.id[:6] for strand in strands]},
    )
    spans = (span for strand in story.strands.values() for span in _spans(strand))
    columns = ["track", "from round", "to round", "primaries", "background"]
    numbers = Table.untitled(columns, spans, _span_row)
    note = "Primaries own a track's model. Background members train it too, but own another."
    if len(story.strands) > len(strands):
        note += f" The latest {len(strands)} tracks are shown; the CSV has all."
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


def _spans(strand: Strand) -> Iterator[tuple[int, int, Track]]:
    """Each unbroken run of rounds with the same primaries: its first, its last, and the track."""
    first, before = strand.rounds[0].number, strand.tracks[0]
    last = first - 1
    for round, track in zip(strand.rounds, strand.tracks, strict=True):
        if round.number != last + 1 or track.primaries != before.primaries:
            yield first, last, before
            first, before = round.number, track
        last = round.number
    yield first, last, before


def _bars(strand: Strand, row: int) -> plots.Trace:
    spans, paint = list(_spans(strand)), plots.colour(strand.colour)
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


def membership(ledger: Ledger, story: Story) -> Table:
    tracks = by_size(story.rounds[-1].tracks) if story.rounds else []
    links = ledger.get_many(LINK, (track.contest for track in tracks))
    names = story.miners[:_MOST_COLUMNS]

    def row(track: Track) -> Row:
        strand, roster = story.strands[track.id], links[track.contest].roster
        return [strand.cell(), *(_seat(strand, name, roster.get(name, ())) for name in names)]

    note = "● primary, ○ background, × left out, and * with a segment withheld."
    if len(story.miners) > len(names):
        note += f" The first {len(names)} miners are shown; the timeline's CSV has all."
    return Table.of(
        "membership",
        "Members in the latest round",
        ["track", *names],
        tracks,
        row,
        empty="No round has finished yet.",
        note=note,
        look="matrix",
    )


def _seat(strand: Strand, name: str, withheld: Sequence[str]) -> Cell:
    track = strand.tracks[-1]
    if name not in track.members:
        return Cell("mark", "×", "left out", "out")
    sign, role = ("●", "primary") if name in track.primaries else ("○", "background")
    if withheld:
        sign, role = f"{sign}*", f"{role}, withholding {', '.join(withheld)}"
    return Cell("mark", sign, role, f"c{strand.colour}")


def rules(ledger: Ledger, story: Story, only: str | None = None) -> Table:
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
            if standing.rule.task in (None, story.task.name) and only in (None, name)
        ),
        row,
        empty="No rule stands.",
        note="A revoked rule is not listed.",
    )


def changes(story: Story) -> Table:
    found: list[tuple[Round, str, Strand, str]] = []
    for strand in story.strands.values():
        for move in strand.moves:
            who = f"{name_some(move.miners, 6)} came from {move.source.id[:6]}"
            found.append((move.round, move.kind, strand, who))
    for recap in story.recaps:
        for track, steps in recap.catch_ups.items():
            played = f"played {cells.plural(steps, 'earlier step')}, unpaid"
            found.append((recap.round, "catch-up", story.strands[track], played))

    def row(change: tuple[Round, str, Strand, str]) -> Row:
        round, what, strand, detail = change
        return [cells.block(round.block, round.number), cells.badge(what), strand.cell(), detail]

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
