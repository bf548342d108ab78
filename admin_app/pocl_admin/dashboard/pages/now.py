"""The round now."""

from collections.abc import Collection

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.page import Form, Page, button, button_link, countdown, stages, unread
from pocl_admin.dashboard.pages.money import count_waiting
from pocl_admin.report import cells
from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.history import TaskHistory
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Facts, Row, Stats, Table
from pocl_admin.report.timelines import COLOURS, by_size, track_cell
from pocl_admin.report.views import learning
from pocl_chaincode.phases import OPEN
from pocl_chaincode.records import Contest, Head, Phase, Track
from pocl_chaincode.tables import DIRECTORY, HEAD, PROGRESS
from pocl_chaincode.words import explain
from pocl_ledger.views import RoundView, RoundWatcher

_NOBODY = "Every miner has withdrawn from this round."


def now(context: DashboardContext) -> Page:
    view = RoundWatcher(context.ledger).look()
    if view is None:
        head, directory = context.ledger.need(HEAD), context.ledger.need(DIRECTORY)
        steps = Form("welcome.html", {"directory": directory, "queue": head.queue})
        return Page("Round", "No round yet", [steps], actions=_next_step(context, head))
    round, history = view.round, context.history(view.task.name)
    return Page(
        "Round",
        f"Round {round.number:,} of {max(round.number, view.task.rounds):,}",
        [
            _headline(context, view),
            *_pause(history),
            _tracks(view, history),
            *learning.curves(history),
        ],
        above=[
            cells.task(round.task),
            cells.link(f"block {round.block}", "block", number=round.block),
        ],
        actions=_next_step(context, view.head),
        loading=unread(history),
    )


def _pause(history: TaskHistory) -> list[Facts]:
    values: dict[str, Value] = {"Task": cells.task(history.task.name), "Cause": history.cause}
    return [Facts("paused", "The task is paused", values)] if history.cause else []


def _next_step(context: DashboardContext, head: Head) -> list[Cell]:
    if head.open:
        return []
    if not head.queue:
        return [button_link("Submit a task", "new_task", "primary")]
    number = context.ledger.need(PROGRESS, head.queue[0]).round + 1
    return [button(f"Start round {number:,} of {head.queue[0]}", "start", "primary")]


def _headline(context: DashboardContext, view: RoundView) -> Stats:
    round = view.round
    values: dict[str, Value]
    if round.settled is None:
        over = round.contest_count - len(view.open_contests)
        deadlines = [c.deadline for c in view.open_contests if c.waiting]
        values = {
            "Status": Cell("status", "Open", "open", "busy"),
            "Contests over": f"{over:,} of {round.contest_count:,}",
            "Members awaited": len({name for c in view.contests for name in c.waiting}),
            "Next deadline": countdown(min(deadlines)) if deadlines else None,
        }
    else:
        values = {
            "Status": Cell("status", "Settled", "settled", "good"),
            "Took": cells.duration(learning.seconds(round)),
            "Rewards": cells.money(sum(round.rewards.values())),
            "Transfers in its block": round.transfers,
        }
    values["Transfers in the pool"] = count_waiting(context.ledger)
    values["Tasks in the queue"] = len(view.head.queue)
    return Stats("headline", values)


def _tracks(view: RoundView, history: TaskHistory) -> Table:
    """Each track of the round, with where its contest stands or what came of it."""
    contests = {contest.id: contest for contest in view.contests}
    colours = {id: timeline.colour for id, timeline in history.timelines.items()}
    tracks = by_size(view.round.tracks)
    for track in tracks:
        # A track that is new in this round gets the colour that it will keep.
        colours.setdefault(track.id, len(colours) % COLOURS)
    if is_open := view.round.settled is None:
        columns = ["phase", "deadline", "answered", "waiting for", "late or absent"]
    else:
        columns = ["winners", "late or absent", *map(learning.title, history.metrics), "model"]

    def row(track: Track) -> Row:
        contest = contests.get(track.playing or track.contest)
        return [
            track_cell(view.round, track, colours[track.id]),
            *(_progress(view, contest) if is_open else _result(history, track, contest)),
            _details(view, contest) if contest else None,
        ]

    columns = ["track", *columns, ""]
    return Table.of("tracks", "Tracks", columns, tracks, row, empty=_NOBODY, look="cards")


def _progress(view: RoundView, contest: Contest | None) -> Row:
    if contest is None:
        return [cells.badge("nothing to play"), None, None, None, None]
    return [
        _phase(view, contest, min(view.round.number, view.task.rounds)),
        countdown(contest.deadline) if contest.waiting else explain(contest.reason),
        _answers(_find_answered(contest), len(contest.waiting)) if contest.phase in OPEN else None,
        cells.members(in_order(contest.waiting), 5),
        _absent(contest),
    ]


def _result(history: TaskHistory, track: Track, contest: Contest | None) -> Row:
    reason = explain(contest.reason) if contest else ""
    return [
        cells.several([*map(cells.member, track.winners), *learning.track_flags(track), reason]),
        _absent(contest) if contest else None,
        *(cells.metric(name, track.metrics.get(name)) for name in history.metrics),
        cells.model(track.model),
    ]


def phase_badge(phase: Phase) -> Cell:
    if phase in OPEN:
        return cells.badge(phase, "busy")
    return cells.badge(phase, "good" if phase == "done" else "bad" if phase == "void" else "plain")


def _phase(view: RoundView, contest: Contest, last_step: int) -> Cell:
    if contest.phase not in OPEN:
        return phase_badge(contest.phase)
    is_played = {Phase.PREDICT: view.task.sends_records, Phase.SEAL: contest.terms.sealed}
    phases = [phase for phase in OPEN if is_played.get(phase, True)]
    shown = stages(contest.phase, phases.index(contest.phase), len(phases))
    if not contest.catch_up:
        return shown
    return cells.several([shown, cells.badge(f"catch-up, step {contest.step} of {last_step}")])


def _find_answered(contest: Contest) -> Collection[str]:
    match contest.phase:
        case Phase.PROPOSE:
            return contest.proposals
        case Phase.REVEAL:
            return [name for name, proposal in contest.proposals.items() if proposal.weights]
        case Phase.PREDICT:
            return contest.prediction_order
        case Phase.SEAL:
            return contest.seals
        case Phase.VOTE:
            return contest.ballots
        case _:
            return contest.reports


def _answers(answered: Collection[str], waiting: int) -> Cell:
    text = f"{len(answered):,} of {len(answered) + waiting:,}"
    return Cell("several", text, 0, items=tuple(map(cells.member, in_order(answered))))


def _details(view: RoundView, contest: Contest) -> Cell:
    return cells.link("Details", "contest", number=view.round.block, id=contest.id)


def _absent(contest: Contest) -> Cell:
    return cells.several((cells.badge(name, "warn") for name in in_order(contest.absent)), 3)
