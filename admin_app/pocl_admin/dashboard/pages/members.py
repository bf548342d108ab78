"""A task's miners and tracks, and one member."""

from collections.abc import Callable, Sequence

from flask import request

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.page import Form, Page, tab, unread
from pocl_admin.report import cells
from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.history import TaskHistory
from pocl_admin.report.parts import Facts, Part, Stats
from pocl_admin.report.views import learning, standings
from pocl_admin.report.views import miners as miner_views
from pocl_admin.report.views import tracks as track_views
from pocl_chaincode.records import Member, Role
from pocl_chaincode.tables import MEMBER, PROGRESS
from pocl_ledger.accounts import read_balances
from pocl_ledger.errors import NotFound

_MOST_TABS = 8


def miners(context: DashboardContext) -> Page:
    def parts(history: TaskHistory) -> list[Part]:
        return [*miner_views.everything(history, {}), learning.validation(history)]

    return _of_task(context, "miners", parts)


def tracks(context: DashboardContext) -> Page:
    def parts(history: TaskHistory) -> list[Part]:
        return [*track_views.everything(context.ledger, history), learning.models(history)]

    return _of_task(context, "tracks", parts)


def member(context: DashboardContext, name: str) -> Page:
    found = context.ledger.get(MEMBER, name)
    if found is None:
        raise NotFound(f"There is no member {name[:64]}")
    figures: dict[str, Value] = {
        "Balance": cells.exact_money(read_balances(context.ledger, name)[name])
    }
    facts: dict[str, Value] = {
        "Role": role(found),
        "Organisation": found.organisation,
        "Attributes": cells.pairs(found.attributes) or None,
        "Key": cells.code(found.key),
    }
    is_miner = found.role == Role.MINER
    history, tabs = _choose(context, "member", name=name) if is_miner else (None, [])
    details: list[Part] = []
    if history:
        seats, rewards = miner_views.count_winnings(history.rounds)
        figures[f"Seats in {history.task.name}"] = seats[name]
        figures[f"Rewards in {history.task.name}"] = cells.money(rewards[name])
        for track in history.rounds[-1].tracks if history.rounds else ():
            if name in track.primaries:
                facts["Primary track"] = history.timelines[track.id].cell()
                facts["Model"] = cells.model(track.model)
        details = [
            *standings.by_round(history, name),
            learning.validation(history, name),
            track_views.rules(context.ledger, history, name),
            miner_views.incidents(history, name),
        ]
    parts = [Stats("headline", figures), Facts("member", "Member", facts), *details]
    section = "Miners" if is_miner else "Ledger"
    return Page(section, name, parts, [found.role.capitalize()], tabs, loading=unread(history))


def role(member: Member) -> Cell:
    removed = [cells.badge("removed", "bad")] if member.removed else []
    return cells.several([member.role.value, *removed])


def _of_task(
    context: DashboardContext, page: str, parts: Callable[[TaskHistory], Sequence[Part]]
) -> Page:
    title = page.capitalize()
    history, tabs = _choose(context, page)
    if history is None:
        message = f"{title} show here once a task has been submitted and a round played."
        return Page(title, title, [Form("failure.html", {"message": message})])
    above = [cells.task(history.task.name)]
    return Page(title, title, parts(history), above, tabs, loading=unread(history))


def _choose(
    context: DashboardContext, page: str, **keys: object
) -> tuple[TaskHistory | None, list[Cell]]:
    """The task that the address names, or the one played last; and tabs for the latest few."""
    progress = context.ledger.rows(PROGRESS)
    names = sorted(progress, key=lambda name: -progress[name].block)
    if not names:
        return None, []
    chosen = request.args.get("task", names[0])
    played = [name for name in names[:_MOST_TABS] if progress[name].block]
    tabs = [tab(name, page, name == chosen, task=name, **keys) for name in played]
    return context.history(chosen), tabs if len(tabs) > 1 else []
