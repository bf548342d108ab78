"""A ledger's figures as one page. The dashboard shows the same views, so none of this is Flask."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from markupsafe import Markup

from pocl_admin.report.history import HistoryReader, TaskHistory
from pocl_admin.report.parts import Part, table_of
from pocl_admin.report.rendering import STATIC, find_plotly, templates
from pocl_admin.report.spreadsheets import write_csv
from pocl_admin.report.views import learning, miners, tracks
from pocl_chaincode.tables import NETWORK, PROGRESS
from pocl_ledger.ledger import Ledger

__all__ = ["Report", "render_report"]

_ROWS = 100
"""The most rows of a table that the page shows. Its CSV has all."""


def render_report(ledger: Ledger, records: Mapping[str, int]) -> str:
    """One HTML page that needs no other file. `records` has miners' data sizes, where known."""
    return Report(ledger, records).html()


class Report:
    def __init__(self, ledger: Ledger, records: Mapping[str, int]) -> None:
        self._network = ledger.need(NETWORK).name
        reader = HistoryReader(ledger)
        progress = ledger.rows(PROGRESS)
        self._tasks = {
            name: _list_chapters(ledger, reader.read(name), records)
            for name in sorted(progress, key=lambda name: -progress[name].block)
        }

    def html(self) -> str:
        scripts = (find_plotly(), STATIC / "plots.js")
        return templates.get_template("report.html").render(
            network=self._network,
            tasks=self._tasks,
            rows=_ROWS,
            style=Markup((STATIC / "style.css").read_text("utf-8")),
            scripts=[Markup(script.read_text("utf-8")) for script in scripts],
        )

    def spreadsheets(self) -> Iterator[tuple[str, str]]:
        """Every table, and the numbers behind every plot: a file's name and its text."""
        for task, chapters in self._tasks.items():
            for part in chain(*chapters.values()):
                if table := table_of(part):
                    yield f"{task}-{part.name}.csv", write_csv(table)


def _list_chapters(
    ledger: Ledger, history: TaskHistory, records: Mapping[str, int]
) -> dict[str, Sequence[Part]]:
    if not history.rounds:
        return {"Terms": [learning.headline(history), learning.terms(history)]}
    return {
        "Learning": [
            learning.headline(history),
            *learning.curves(history),
            learning.validation(history),
            learning.models(history),
        ],
        "Miners": miners.everything(history, records),
        "Tracks": tracks.everything(ledger, history),
        "Rounds": [learning.phases(history), learning.rounds(history), learning.terms(history)],
    }
