"""A task's miners and tracks, and one member."""

from collections.abc import Callable, Sequence

from flask import request

from pocl_admin.dashboard.desk import Desk
from pocl_admin.dashboard.page import Form, Page, tab, unread
from pocl_admin.report import cells
from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.history import Story
from pocl_admin.report.parts import Facts, Part, Stats
from pocl_admin.report.views import learning
from pocl_admin.report.views import miners as miner_views
from pocl_admin.report.views import tracks as track_views
from pocl_chaincode.records import Member, Role
from pocl_chaincode.tables import MEMBER, PROGRESS
from pocl_ledger.accounts import read_balances
from pocl_ledger.errors import NotFound

_MOST_TABS = 8


def miners(desk: Desk) -> Page:
    def parts(story: Story) -> list[Part]:
        return [*miner_views.everything(story, {}), learning.validation(story)]

    return _of_task(desk, "miners", parts)


def tracks(desk: Desk) -> Page:
    def parts(story: Story) -> list[Part]:
        return [*track_views.everything(desk.ledger, story), learning.models(story)]

    return _of_task(desk, "tracks", parts)


def member(desk: Desk, name: str) -> Page:
    found = desk.ledger.get(MEMBER, name)
    if found is None:
        raise NotFound(f"There is no member {name[:64]}")
    figures: dict[str, Value] = {
        "Balance": cells.exact_money(read_balances(desk.ledger, name)[name])
    }
    facts: dict[str, Value] = {
        "Role": role(found),
        "Organisation": found.organisation,
        "Attributes": cells.pairs(found.attributes) or None,
        "Key": cells.code(found.key),
    }
    story, tabs = _choose(desk, "member", name=name) if found.role == Role.MINER else (None, [])
    details: list[Part] = []
    if story:
        seats, rewards = miner_views.count_winnings(story.rounds)
        figures[f"Seats in {story.task.name}"] = seats[name]
        figures[f"Rewards in {story.task.name}"] = cells.money(rewards[name])
        for track in story.rounds[-1].tracks if story.rounds else ():
            if name in track.primaries:
                facts["Primary track"] = story.strands[track.id].cell()
                facts["Model"] = cells.model(track.model)
        details = [
            learning.validation(story, name),
            track_views.rules(desk.ledger, story, name),
            miner_views.incidents(story, name),
        ]
    parts = [Stats("headline", figures), Facts("member", "Member", facts), *details]
    section = "Miners" if found.role == Role.MINER else "Ledger"
    return Page(section, name, parts, [found.role.capitalize()], tabs, loading=unread(story))


def role(member: Member) -> Cell:
    removed = [cells.badge("removed", "bad")] if member.removed else []
    return cells.several([member.role.value, *removed])


def _of_task(desk: Desk, page: str, parts: Callable[[Story], Sequence[Part]]) -> Page:
    title = page.capitalize()
    story, tabs = _choose(desk, page)
    if story is None:
        message = f"{title} show here once a task has been submitted and a round played."
        return Page(title, title, [Form("failure.html", {"message": message})])
    above = [cells.task(story.task.name)]
    return Page(title, title, parts(story), above, tabs, loading=unread(story))


def _choose(desk: Desk, page: str, **keys: object) -> tuple[Story | None, list[Cell]]:
    """The task that the address names, or the one played last; and tabs for the latest few."""
    progress = desk.ledger.rows(PROGRESS)
    names = sorted(progress, key=lambda name: -progress[name].block)
    if not names:
        return None, []
    chosen = request.args.get("task", names[0])
    played = [name for name in names[:_MOST_TABS] if progress[name].block]
    tabs = [tab(name, page, name == chosen, task=name, **keys) for name in played]
    return desk.story(chosen), tabs if len(tabs) > 1 else []
