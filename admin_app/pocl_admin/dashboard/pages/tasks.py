"""The queue, one task, a new task, and one model."""

from flask import abort, request

from pocl_admin.dashboard.desk import Desk
from pocl_admin.dashboard.page import Form, Page, button, button_link, unread
from pocl_admin.dashboard.tools import MISSING, Unusable
from pocl_admin.report import cells
from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Facts, Part, Row, Table
from pocl_admin.report.views import learning, tracks
from pocl_chaincode.records import Link, Progress
from pocl_chaincode.tables import DIRECTORY, HEAD, LINK, MAKER, PROGRESS, TASK
from pocl_ledger.errors import NotFound
from pocl_ledger.lineages import calculate_influence, read_lineage
from pocl_service.wording import explain_pause

NO_SUBMITTING = MISSING.format("prepare a task", "pocl task submit")
NO_EXPORTING = MISSING.format("make a .keras file", "pocl export")


def queue(desk: Desk) -> Page:
    values = desk.ledger.read([HEAD.key()], [TASK.key(), PROGRESS.key()])
    head, tasks, progress = HEAD.pick(values), TASK.rows(values), PROGRESS.rows(values)
    waiting = head.queue if head else ()

    def row(name: str) -> Row:
        task, state = tasks[name], progress[name]
        rounds = f"{min(state.round, task.rounds):,} of {task.rounds:,}"
        return [
            cells.task(name),
            cells.several([learning.status(state), explain_pause(desk.ledger, state)]),
            Cell("number", rounds, state.round, share=min(1, state.round / task.rounds)),
            learning.describe_data(task),
            cells.member(state.requester),
            cells.several(_controls(name, state)),
        ]

    columns = ["task", "status", "rounds", "data", "requester", ""]
    others = sorted(progress.keys() - waiting, key=lambda name: (-progress[name].block, name))
    paused = [name for name in others if progress[name].status == "paused"]
    ended = [name for name in others if progress[name].status != "paused"]
    empty = "No task is queued, so no round can start."
    parts: list[Part] = [
        Table.of("queue", "Queue", columns, waiting, row, empty=empty, look="cards"),
        *([Table.of("paused", "Paused", columns, paused, row, look="cards")] if paused else []),
        Table.of("ended", "Ended", columns, ended, row, empty="None yet.", look="cards"),
    ]
    return Page(
        "Tasks", "Tasks", parts, actions=[button_link("Submit a task", "new_task", "primary")]
    )


def task(desk: Desk, name: str) -> Page:
    story = desk.story(name)
    parts: list[Part] = [
        learning.headline(story),
        *learning.curves(story),
        learning.models(story),
        learning.phases(story),
        learning.terms(story),
    ]
    actions = [button_link(page.capitalize(), page, task=name) for page in ("miners", "tracks")]
    actions += _controls(name, story.progress)
    above = [cells.link("Tasks", "tasks"), learning.status(story.progress)]
    return Page("Tasks", name, parts, above, actions=actions, loading=unread(story))


def new_task(desk: Desk) -> Page:
    form = Form("failure.html", {"message": NO_SUBMITTING})
    if desk.tools:
        try:
            offered = {"choices": desk.tools.choices(), "suffixes": desk.tools.suffixes}
        except Unusable as problem:
            abort(500, f"The built-in models could not be listed: {problem}.")
        form = Form("task.html", {**offered, "given": request.form})
    return Page("Tasks", "Submit a task", [form], [cells.link("Tasks", "tasks")], live=False)


def model(desk: Desk, weights: str) -> Page:
    link, *others = find_makers(desk, weights)
    lineage = read_lineage(desk.ledger, link.id)
    left_out = {name for step in lineage for name in step.left_out}
    influence = calculate_influence(lineage)
    outside = set(desk.ledger.need(DIRECTORY).miners) - {part.miner for part in influence}
    facts: dict[str, Value] = {
        "Hash": cells.code(weights),
        "Step": link.step,
        **{
            f"Test {learning.title(name)}": cells.metric(name, value)
            for name, value in link.model.metrics.items()
        },
    }
    if link.step:
        facts |= {
            "Made in": cells.link(f"round {link.round}", "contest", number=link.block, id=link.id),
            "From": cells.model(lineage[-2].model.weights),
            "Winners": cells.members(link.winners),
            "Miners in none of its steps": cells.members(in_order(outside)) if outside else "none",
            "Left out of a replay": cells.members(in_order(left_out)) if left_out else None,
        }
    if others:
        facts["Also reached by"] = cells.several(
            cells.short(other.id, "model", weights=weights, contest=other.id) for other in others
        )
    actions = [button_link("Weights (safetensors)", "weights", weights=weights)]
    if desk.tools and link.step:
        actions.append(
            button_link("Download .keras", "keras", "primary", weights=weights, contest=link.id)
        )
    parts: list[Part] = [
        Facts("model", "Model", facts, "" if desk.tools else NO_EXPORTING),
        tracks.influence(influence),
    ]
    above = [cells.link("Tasks", "tasks"), cells.task(link.task)]
    return Page("Tasks", f"Model {weights[:10]}", parts, above, actions=actions, live=False)


def find_makers(desk: Desk, weights: str) -> list[Link]:
    """The contests that produced a model: first the one that the address names, or the oldest."""
    contests = desk.ledger.get(MAKER, weights)
    if not contests:
        raise NotFound(f"No model has the hash {weights[:64]}")
    links = desk.ledger.get_many(LINK, contests)
    asked = request.args.get("contest")
    return sorted((links[contest] for contest in contests), key=lambda link: link.id != asked)


def _controls(name: str, progress: Progress) -> list[Cell]:
    if progress.status in ("finished", "cancelled"):
        return []
    warning = f"Cancel task {name}? Its finished rounds stand, but it cannot be started again."
    resume = [button("Resume", "resume", "primary", name=name)] * (progress.status == "paused")
    return [*resume, button("Cancel", "cancel", "danger", warning, name=name)]
