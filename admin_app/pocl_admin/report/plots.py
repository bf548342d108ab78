"""Figures for plotly.js, as plain data. `static/plots.js` fills in `var(--…)` from the theme."""

import html
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, TypeVar

from pocl_chaincode.records import Round

T = TypeVar("T")
Trace = dict[str, Any]

_FEW = 30
"""Up to this many points, a line marks each of them."""


def text(value: str) -> str:
    """Plotly reads tags in labels."""
    return html.escape(value, quote=False)


def colour(number: int) -> str:
    return f"var(--c{number})"


def bins(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """Runs of equal length, no more than `most`. The oldest may be short."""
    width = max(1, -(-len(items) // most))
    return [items[max(0, end - width) : end] for end in range(len(items), 0, -width)][::-1]


def line(name: str, points: Sequence[tuple[int, float]], paint: str, most: int = 250) -> Trace:
    """A long series is averaged down to `most` points."""
    shown: Sequence[tuple[float, float]] = points
    if len(points) > most:
        columns = (tuple(zip(*run, strict=True)) for run in bins(points[1:-1], most - 2))
        shown = [points[0], *((fmean(x), fmean(y)) for x, y in columns), points[-1]]
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(shown) <= _FEW else "lines",
        "name": text(name),
        "x": [round(x) for x, _ in shown],
        "y": [round(y, 9) for _, y in shown],
        "line": {"color": paint, "width": 2},
        "marker": {"size": 5},
        "hovertemplate": "%{fullData.name}<br>round %{x}: %{y}<extra></extra>",
    }


def round_axis(rounds: Sequence[Round]) -> dict[str, Any]:
    first, last = (rounds[0].number, rounds[-1].number) if rounds else (1, 1)
    whole = {"dtick": 1} if last - first < 12 else {}
    margin = max(0.5, (last - first) / 100)
    return {
        "title": {"text": "round"},
        "range": [first - margin, last + margin],
        "showgrid": False,
        "tickformat": ",d",
        "tickangle": 0,
        **whole,
    }


def figure(
    data: Sequence[Trace], x: Mapping[str, Any], y: Mapping[str, Any], **layout: Any
) -> dict[str, Any]:
    return {"data": data, "layout": {"height": 300, "xaxis": x, "yaxis": y, **layout}}
