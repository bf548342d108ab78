"""How a task went: its curves, its models, and where its time was spent."""

from collections import defaultdict
from statistics import fmean, median

from pocl_admin.report import cells, plots
from pocl_admin.report.cells import Cell, Tone, Value
from pocl_admin.report.history import TaskHistory
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Facts, Plot, Row, Stats, Table
from pocl_admin.report.timelines import COLOURS, by_size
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


def headline(history: TaskHistory) -> Stats:
    values: dict[str, Value] = {"Rounds": f"{history.played:,} of {history.task.rounds:,}"}
    if history.rounds:
        last = history.rounds[-1]
        values |= {"Miners": len(last.miners), "Tracks": len(last.tracks)}
        for track in by_size(last.tracks)[:1]:
            where = ", main track" if len(last.tracks) > 1 else ""
            for name, value in sorted(track.metrics.items())[:2]:
                values[title(name) + where] = cells.metric(name, value)
        values["Median round"] = cells.duration(median(map(seconds, history.rounds)))
    return Stats("headline", values)


def curves(history: TaskHistory) -> list[Plot]:
    if not history.metrics:
        empty = "This task has no test set." if history.rounds else "No round has finished yet."
        return [Plot("curves", "Learning curves", {}, empty=empty)]
    return [_curve(history, name) for name in history.metrics]


def _curve(history: TaskHistory, metric: str) -> Plot:
    timelines = list(history.timelines.values())
    traces = []
    for timeline in timelines[-_MOST_LINES:]:
        points = [
            (round.number, track.metrics[metric] / BILLION)
            for round, track in zip(timeline.rounds, timeline.tracks, strict=True)
            if metric in track.metrics
        ]
        # A new track's line starts at the model that it began from, unless it caught up.
        first = history.summaries[timeline.rounds[0].number - history.rounds[0].number]
        for move in () if timeline.id in first.catch_ups else timeline.moves[:1]:
            if move.round is timeline.rounds[0] and metric in move.source.metrics:
                points.insert(0, (move.round.number - 1, move.source.metrics[metric] / BILLION))
        trace = plots.line(timeline.label, points, plots.colour(timeline.colour))
        trace["mode"] = "lines" if len(timelines) > 4 else trace["mode"]
        traces.append(trace if len(points) > 1 else trace | {"mode": "markers"})

    def row(pair: tuple[Round, Track]) -> Row:
        round, track = pair
        value = cells.metric(metric, track.metrics.get(metric))
        return [round.number, track.id, track.step, track.model, value]

    pairs = ((round, track) for round in history.rounds for track in round.tracks)
    numbers = Table.untitled(["round", "track", "step", "model", metric], pairs, row)
    y = {"tickformat": ".1~%", "hoverformat": ".2%"} if metric == "accuracy" else {}
    figure = plots.figure(
        traces, plots.round_axis(history.rounds), y, showlegend=1 < len(traces) <= 4
    )
    note = "One line for each track, in its colour." if len(traces) > 4 else ""
    return Plot(f"test-{metric}", f"Test {title(metric)}", figure, numbers, note, look="half")


def validation(history: TaskHistory, only: str | None = None) -> Plot:
    """With `only`, one miner stands out against the median."""
    series: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    middle = []
    for summary in history.summaries:
        number = summary.round.number
        for name, loss in summary.losses.items():
            series[name].append((number, loss))
        if summary.losses:
            middle.append((number, median(summary.losses.values())))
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
        history.summaries,
        lambda summary: [summary.round.number, *map(cells.figure, map(summary.losses.get, names))],
    )
    return Plot(
        "validation-loss",
        "Validation loss" if only else "Each miner's validation loss",
        plots.figure(traces, plots.round_axis(history.rounds), {}, showlegend=True),
        numbers,
        "As the miner states it, on its own held-out records."
        + (" Point at a line for its name." if is_crowd else ""),
        "No miner has stated one.",
    )


def models(history: TaskHistory) -> Table:
    def row(track: Track) -> Row:
        return [
            history.timelines[track.id].cell(),
            cells.members(in_order(track.primaries), 6),
            cells.count(track.step),
            *(cells.metric(name, track.metrics.get(name)) for name in history.metrics),
            cells.several([cells.model(track.model), *track_flags(track)]),
        ]

    return Table.of(
        "models",
        "Latest models",
        ["track", "primaries", "step", *map(title, history.metrics), "model"],
        by_size(history.rounds[-1].tracks) if history.rounds else (),
        row,
        look="cards",
    )


def track_flags(track: Track) -> list[Cell]:
    if track.void:
        return [cells.badge("void", "bad")]
    return [cells.badge("converged", "good")] if track.converged else []


def phases(history: TaskHistory) -> Plot:
    runs = plots.bins(history.summaries, 100)
    traces = [
        {
            "type": "bar",
            "name": phase.value,
            "x": [(run[0].round.number + run[-1].round.number) / 2 for run in runs],
            "y": [round(fmean(summary.seconds[phase] for summary in run), 4) for run in runs],
            "marker": {"color": f"var(--{phase})"},
            "hovertemplate": "%{fullData.name}: %{y} s<extra></extra>",
        }
        for phase in OPEN
        if any(summary.seconds[phase] for summary in history.summaries)
    ]
    numbers = Table.untitled(
        ["round", *map(str, OPEN)],
        history.summaries,
        lambda summary: [summary.round.number, *map(cells.duration, summary.seconds.values())],
    )
    figure = plots.figure(
        traces,
        plots.round_axis(history.rounds),
        {"ticksuffix": " s"},
        barmode="stack",
        showlegend=True,
        legend={"traceorder": "normal"},
    )
    note = "Where contests overlap, a moment counts for the earliest phase that is open."
    if runs and len(runs[-1]) > 1:
        note += f" Each bar is the mean of {len(runs[-1])} rounds."
    return Plot("phases", "Seconds by phase", figure, numbers, note)


def rounds(history: TaskHistory) -> Table:
    return Table.of(
        "rounds",
        "Rounds",
        ["round", "winners", "tracks", "rewards", "transfers", "took"],
        (summary.round for summary in reversed(history.tries)),
        lambda round: [
            cells.block(round.block, round.number),
            cells.members(in_order(round.seats)),
            cells.count(len(round.tracks)),
            cells.money(sum(round.rewards.values())),
            cells.count(round.transfers),
            cells.duration(seconds(round)),
        ],
    )


def terms(history: TaskHistory) -> Facts:
    task, eras, stop = history.task, history.progress.eras, history.task.stopping
    method = {"name": history.method, **task.method}
    values: dict[str, Value] = {
        "Status": status(history.progress),
        "Paused, since": history.cause or None,
        "Requester": cells.member(history.progress.requester),
        "Model": f"{sum(task.sizes):,} values in {cells.plural(len(task.sizes), 'tensor')}",
        "Data": describe_data(task),
        "Training": cells.pairs(task.training) or None,
        "Method": cells.pairs(method).removeprefix("name: "),
        "Judging": f"by {task.judging}",
        "Seats": eras[-1].winners if eras else None,
        "Protocol": eras[-1].protocol if eras else None,
        "Stopping": f"by {stop.by}, patience {stop.patience}" if stop else None,
        "Seed": str(task.seed),
        "First weights": cells.model(task.weights),
    }
    return Facts("terms", "Terms", values)
