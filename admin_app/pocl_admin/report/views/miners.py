"""Who won, what it paid, and who was disqualified."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pocl_admin.report import cells, plots
from pocl_admin.report.cells import Tone
from pocl_admin.report.history import DISQUALIFIED, Incident, TaskHistory
from pocl_admin.report.names import name_some
from pocl_admin.report.parts import Part, Plot, Row, Table
from pocl_admin.report.views import standings
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Round

_MOST_ROWS = 100
_TONES: dict[str, Tone] = {"absent": "warn"}


def everything(history: TaskHistory, records: Mapping[str, int]) -> list[Part]:
    seats, rewards = count_winnings(history.rounds)
    parts: list[Part] = [winners(history)]
    if records and history.rounds:
        paid = {name: amount / MONEY for name, amount in rewards.items()}
        parts += _against_size("seats", seats, records), _against_size("rewards", paid, records)
    totals = _totals(history, seats, rewards, records)
    return [*parts, totals, *standings.by_round(history), incidents(history)]


def count_winnings(rounds: Sequence[Round]) -> tuple[Counter[str], Counter[str]]:
    """Each miner's seats and rewards."""
    seats: Counter[str] = Counter()
    rewards: Counter[str] = Counter()
    for round in rounds:
        seats.update(round.seats)
        rewards.update(round.rewards)
    return seats, rewards


def winners(history: TaskHistory) -> Plot:
    names, runs = history.miners[:_MOST_ROWS], plots.bins(history.summaries, 100)
    width = len(runs[-1]) if runs else 1
    # Counted back from the end, so that a short first run is drawn as wide as the others.
    middles = [run[-1].round.number - (width - 1) / 2 for run in runs]
    seats = [Counter(name for summary in run for name in summary.round.seats) for run in runs]
    is_binned = width > 1
    heat: plots.Trace = {
        "type": "heatmap",
        "x": middles,
        "y": names,
        "z": [[won[name] for won in seats] for name in names],
        "zmin": 0,
        "zmax": width,
        "colorscale": [[0, "var(--wash)"], [1, "var(--won)"]],
        "showscale": False,
        "xgap": 2 if len(runs) <= 40 else 0,
        "ygap": 2,
        "hovertemplate": f"%{{y}}, around round %{{x}}: won %{{z}} of {width}<extra></extra>"
        if is_binned
        else "%{y}, round %{x}<extra></extra>",
    }
    marks = {
        (middle, incident.miner): incident.reason
        for middle, run in zip(middles, runs, strict=True)
        for summary in run
        for incident in summary.incidents
        if incident.what == DISQUALIFIED and incident.miner in names
    }
    crosses: plots.Trace = {
        "type": "scatter",
        "mode": "markers",
        "x": [middle for middle, _ in marks],
        "y": [name for _, name in marks],
        "text": [plots.text(reason[:80]) for reason in marks.values()],
        "marker": {"symbol": "x", "size": 6 if is_binned else 9, "color": "var(--bad)"},
        "hovertemplate": "%{y} was disqualified:<br>%{text}<extra></extra>",
    }
    note = "A filled cell is a round in which the miner won a seat."
    if is_binned:
        note = f"A cell is {width} rounds: the stronger its colour, the more of them the miner won."
    note += " A cross is a disqualification." if marks else ""
    if len(history.miners) > len(names):
        note += f" The first {len(names)} miners are shown; the CSV has all."
    y = {"type": "category", "range": [len(names) - 0.5, -0.5], "dtick": 1, "showgrid": False}
    height = 60 + len(names) * (28 if len(names) <= 12 else 14)
    numbers = Table.untitled(
        ["round", *history.miners],
        history.rounds,
        lambda round: [round.number, *(round.seats.get(name, 0) for name in history.miners)],
    )
    data = [heat, crosses] if runs and names else []
    figure = plots.figure(data, plots.round_axis(history.rounds), y, height=height)
    return Plot("winners", "Winners by round", figure, numbers, note)


def incidents(history: TaskHistory, only: str | None = None) -> Table:
    """What befell a miner on several tracks of one round is one row."""
    found: dict[tuple[int, int, str, str, str], list[Incident]] = {}
    for summary in reversed(history.tries):
        for each in summary.incidents:
            if only in (None, each.miner):
                key = summary.round.number, summary.round.block, each.miner, each.what, each.reason
                found.setdefault(key, []).append(each)

    def row(key: tuple[int, int, str, str, str]) -> Row:
        number, block, miner, _, reason = key
        contests = (each.contest for each in found[key])
        return [
            cells.block(block, number),
            cells.member(miner) if miner else None,
            incident_badge(found[key][0]),
            reason,
            cells.several((cells.short(id, "contest", number=block, id=id) for id in contests), 1),
        ]

    columns = ["round", "member", "what", "reason", "contests"]
    title = "Disqualifications and absences"
    return Table.of("incidents", title, columns, found, row, empty="None so far.", look="cards")


def incident_badge(incident: Incident) -> cells.Cell:
    return cells.badge(incident.what, _TONES.get(incident.what, "bad"))


def _totals(
    history: TaskHistory, seats: Counter[str], rewards: Counter[str], records: Mapping[str, int]
) -> Table:
    last = history.rounds[-1].tracks if history.rounds else ()
    homes = {name: history.timelines[track.id] for track in last for name in track.primaries}
    barred = Counter(
        incident.miner
        for summary in history.tries
        for incident in summary.incidents
        if incident.what == DISQUALIFIED
    )
    most_seats, most_paid = max(seats.values(), default=0), max(rewards.values(), default=0)

    def row(name: str) -> Row:
        return [
            cells.member(name),
            *([cells.count(records.get(name, 0))] if records else []),
            cells.count(seats[name], most_seats),
            cells.money(rewards[name], most_paid),
            cells.count(barred[name]),
            homes[name].cell() if name in homes else cells.badge("takes no part"),
        ]

    sizes = ["records"] if records else []
    return Table.of(
        "miners",
        "Seats and rewards",
        ["miner", *sizes, "seats", "rewards", "disqualified", "primary track"],
        sorted(history.miners, key=lambda name: -rewards[name]),
        row,
    )


def _against_size(what: str, values: Mapping[str, float], records: Mapping[str, int]) -> Plot:
    points: dict[tuple[int, float], list[str]] = {}
    for name, size in records.items():
        points.setdefault((size, values.get(name, 0)), []).append(name)
    trace = {
        "type": "scatter",
        "mode": "markers+text" if len(points) <= 12 else "markers",
        "x": [size for size, _ in points],
        "y": [value for _, value in points],
        "text": [plots.text(name_some(names)) for names in points.values()],
        "textposition": "middle right",
        "cliponaxis": False,
        "marker": {"color": "var(--accent)", "size": 9, "opacity": 0.7},
        "hovertemplate": f"%{{text}}: %{{x}} records<br>{what}: %{{y}}<extra></extra>",
    }
    x = {"title": {"text": "records"}, "range": [0, 1.25 * max(records.values())]}
    figure = plots.figure([trace], x, {"rangemode": "tozero"})
    return Plot(f"{what}-by-size", f"{what.capitalize()} against data size", figure, look="half")
