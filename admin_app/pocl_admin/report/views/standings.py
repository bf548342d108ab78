"""Points, credit and the line: why a miner won or lost."""

from pocl_admin.report import cells
from pocl_admin.report.cells import Cell
from pocl_admin.report.history import RoundSummary, TaskHistory
from pocl_admin.report.parts import Row, Table
from pocl_chaincode.tally import WHOLE, Standing
from pocl_service.wording import HOW_SEATS_ARE_WON

COLUMNS = ("points", "credit", "below the line")
WINNER = cells.badge("winner", "good")


def by_round(history: TaskHistory, only: str | None = None) -> list[Table]:
    """The latest round first. A task that was not played for credit has no such table."""
    entries = [
        (summary, name)
        for summary in reversed(history.summaries)
        for name in summary.standings
        if only in (None, name)
    ]

    def row(entry: tuple[RoundSummary, str]) -> Row:
        summary, name = entry
        standing, has_won = summary.standings[name]
        return [
            cells.block(summary.round.block, summary.round.number),
            cells.member(name),
            *describe(standing),
            WINNER if has_won else name_bar(standing),
        ]

    columns = ["round", "miner", *COLUMNS, "outcome"]
    table = Table.of("credit", "Points and credit", columns, entries, row, note=HOW_SEATS_ARE_WON)
    return [table] if entries else []


def name_bar(standing: Standing) -> Cell | None:
    """What keeps a candidate from any seat, if anything does."""
    if standing.is_out:
        return cells.badge("out", "bad")
    return cells.badge("in debt", "warn") if standing.in_debt else None


def describe(standing: Standing) -> list[Cell]:
    """One cell for each of `COLUMNS`."""
    points, credit = standing.points / WHOLE, standing.credit / WHOLE
    return [
        Cell("number", f"{points:.3f}", points),
        Cell("number", f"{credit:.3f}", credit),
        Cell("number", f"{standing.below} of {standing.ballots}", standing.below),
    ]
