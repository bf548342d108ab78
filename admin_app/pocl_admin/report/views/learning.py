"""How a task went: its curves, its models, and where its time was spent."""

from collections import defaultdict
from statistics import fmean, median

from pocl_admin.report import cells, plots
from pocl_admin.report.cells import Cell, Tone, Value
from pocl_admin.report.history import Story
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Facts, Plot, Row, Stats, Table
from pocl_admin.report.strands import COLOURS, by_size
from pocl_chaincode.encoding import BILLION
from pocl_chaincode.phases import OPEN
from pocl_chaincode.records import Progress, Round, Task, Track

_TITLES = {"rmse": "RMSE", "r2": "R²"}
_STATUS: dict[str, Tone] = {"running": "busy", "paused": "warn", "finished": "good"}
_MOST_LINES = 100


def title(metric: str) -> str:
    return _TITLES.get(metric, metric)


def status(progress: Progress) -> Cell:
    return cells.badge(progress.status, _STATUS.get(progress.status, "plain"))


def describe_data(task: Task) -> str:
    if task.data is None:
        return "each miner's own"
    source = f"artifact {task.data.source[:10]}" if task.dealt_artifact else task.data.source
    return f"{source}, split {task.data.split}"


def seconds(round: Round) -> float:
    return ((round.settled or round.opened) - round.opened) / 1000


def headline(story: Story) -> Stats:
    values: dict[str, Value] = {"Rounds": f"{story.played:,} of {story.task.rounds:,}"}
    if story.rounds:
        last = story.rounds[-1]
        values |= {"Miners": len(last.miners), "Tracks": len(last.tracks)}
        for track in by_size(last.tracks)[:1]:
            where = ", main track" if len(last.tracks) > 1 else ""
            for name, value in sorted(track.metrics.items())[:2]:
                values[title(name) + where] = cells.metric(name, value)
        values["Median round"] = cells.duration(median(map(seconds, story.rounds)))
    return Stats("headline", values)


def curves(story: Story) -> list[Plot]:
    if not story.metrics:
        empty = "This task has no test set." if story.rounds else "No round has finished yet."
        return [Plot("curves", "Learning curves", {}, empty=empty)]
    return [_curve(story, name) for name in story.metrics]


def _curve(story: Story, metric: str) -> Plot:
    strands = list(story.strands.values())
    traces = []
    for strand in strands[-_MOST_LINES:]:
        points = [
            (round.number, track.metrics[metric] / BILLION)
            for round, track in zip(strand.rounds, strand.tracks, strict=True)
            if metric in track.metrics
        ]
        # A new track's line starts at the model that it began from, unless it caught up.
        first = story.recaps[strand.rounds[0].number - story.rounds[0].number]
        for move in () if strand.id in first.catch_ups else strand.moves[:1]:
            if move.round is strand.rounds[0] and metric in move.source.metrics:
                points.insert(0, (move.round.number - 1, move.source.metrics[metric] / BILLION))
        trace = plots.line(strand.label, points, plots.colour(strand.colour))
        trace["mode"] = "lines" if len(strands) > 4 else trace["mode"]
        traces.append(trace if len(points) > 1 else trace | {"mode": "markers"})

    def row(pair: tuple[Round, Track]) -> Row:
        round, track = pair
        value = cells.metric(metric, track.metrics.get(metric))
        return [round.number, track.id, track.step, track.model, value]

    pairs = ((round, track) for round in story.rounds for track in round.tracks)
    numbers = Table.untitled(["round", "track", "step", "model", metric], pairs, row)
    y = {"tickformat": ".1~%", "hoverformat": ".2%"} if metric == "accuracy" else {}
    figure = plots.figure(
        traces, plots.round_axis(story.rounds), y, showlegend=1 < len(traces) <= 4
    )
    note = "One line for each track, in its colour." if len(traces) > 4 else ""
    return Plot(f"test-{metric}", f"Test {title(metric)}", figure, numbers, note, look="half")


def validation(story: Story, only: str | None = None) -> Plot:
    """With `only`, one miner stands out against the median."""
    series: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    middle = []
    for recap in story.recaps:
        number = recap.round.number
        for name, loss in recap.losses.items():
            series[name].append((number, loss))
        if recap.losses:
            middle.append((number, median(recap.losses.values())))
    names = [name for name in in_order(series) if only in (None, name)]
    is_crowd = len(names) > COLOURS
    traces = [
        plots.line(name, series[name], "var(--crowd)", 100)
        | {"showlegend": False, "mode": "lines" if len(middle) > 1 else "markers"}
        | {"line": {"color": "var(--crowd)", "width": 1}}
        if is_crowd
        else plots.line(name, series[name], plots.colour(place))
        for place, name in enumerate(names[:_MOST_LINES])
    ]
    if traces and (is_crowd or only):
        traces.append(plots.line("median of all miners", middle, "var(--ink)"))
    numbers = Table.untitled(
        ["round", *names],
        story.recaps,
        lambda recap: [recap.round.number, *map(cells.figure, map(recap.losses.get, names))],
    )
    return Plot(
        "validation-loss",
        "Validation loss" if only else "Each miner's validation loss",
        plots.figure(traces, plots.round_axis(story.rounds), {}, showlegend=True),
        numbers,
        "As the miner states it, on its own held-out records."
        + (" Point at a line for its name." if is_crowd else ""),
        "No miner has stated one.",
    )


def models(story: Story) -> Table:
    def row(track: Track) -> Row:
        return [
            story.strands[track.id].cell(),
            cells.members(in_order(track.primaries), 6),
            cells.count(track.step),
            *(cells.metric(name, track.metrics.get(name)) for name in story.metrics),
            cells.several([cells.model(track.model), *track_flags(track)]),
        ]

    return Table.of(
        "models",
        "Latest models",
        ["track", "primaries", "step", *map(title, story.metrics), "model"],
        by_size(story.rounds[-1].tracks) if story.rounds else (),
        row,
        empty="No round has finished yet.",
        look="cards",
    )


def track_flags(track: Track) -> list[Cell]:
    if track.void:
        return [cells.badge("void", "bad")]
    return [cells.badge("converged", "good")] if track.converged else []


def phases(story: Story) -> Plot:
    runs = plots.bins(story.recaps, 100)
    traces = [
        {
            "type": "bar",
            "name": phase.value,
            "x": [(run[0].round.number + run[-1].round.number) / 2 for run in runs],
            "y": [round(fmean(recap.seconds[phase] for recap in run), 4) for run in runs],
            "marker": {"color": f"var(--{phase})"},
            "hovertemplate": "%{fullData.name}: %{y} s<extra></extra>",
        }
        for phase in OPEN
        if any(recap.seconds[phase] for recap in story.recaps)
    ]
    numbers = Table.untitled(
        ["round", *map(str, OPEN)],
        story.recaps,
        lambda recap: [recap.round.number, *map(cells.duration, recap.seconds.values())],
    )
    figure = plots.figure(
        traces,
        plots.round_axis(story.rounds),
        {"ticksuffix": " s"},
        barmode="stack",
        showlegend=True,
        legend={"traceorder": "normal"},
    )
    note = "Where contests overlap, a moment counts for the earliest phase that is open."
    if runs and len(runs[-1]) > 1:
        note += f" Each bar is the mean of {len(runs[-1])} rounds."
    return Plot("phases", "Seconds by phase", figure, numbers, note)


def rounds(story: Story) -> Table:
    return Table.of(
        "rounds",
        "Rounds",
        ["round", "winners", "tracks", "rewards", "transfers", "took"],
        (recap.round for recap in reversed(story.tries)),
        lambda round: [
            cells.block(round.block, round.number),
            cells.members(in_order(round.seats)),
            cells.count(len(round.tracks)),
            cells.money(sum(round.rewards.values())),
            cells.count(round.transfers),
            cells.duration(seconds(round)),
        ],
        empty="No round has finished yet.",
    )


def terms(story: Story) -> Facts:
    task, eras, stop = story.task, story.progress.eras, story.task.stopping
    values: dict[str, Value] = {
        "Status": status(story.progress),
        "Paused, since": story.cause or None,
        "Requester": cells.member(story.progress.requester),
        "Model": f"{sum(task.sizes):,} values in {cells.plural(len(task.sizes), 'tensor')}",
        "Data": describe_data(task),
        "Training": cells.pairs(task.training) or None,
        "Method": cells.pairs(task.method).removeprefix("name: ") or "fedavg",
        "Judging": f"by {task.judging}",
        "Seats": eras[-1].winners if eras else None,
        "Protocol": eras[-1].protocol if eras else None,
        "Stopping": f"by {stop.by}, patience {stop.patience}" if stop else None,
        "Seed": str(task.seed),
        "First weights": cells.model(task.weights),
    }
    return Facts("terms", "Terms", values)
