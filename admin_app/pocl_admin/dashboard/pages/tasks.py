"""The queue, one task, a new task, and one model."""

from flask import abort, request

from pocl_admin.dashboard.context import DashboardContext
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
SHARED = "A download is the shared model. `pocl export --miner` at a site adds that site's prior."


def queue(context: DashboardContext) -> Page:
    values = context.ledger.read([HEAD.key()], [TASK.key(), PROGRESS.key()])
    head, tasks, progress = HEAD.pick(values), TASK.rows(values), PROGRESS.rows(values)
    waiting = head.queue if head else ()

    def row(name: str) -> Row:
        task, state = tasks[name], progress[name]
        rounds = f"{min(state.round, task.rounds):,} of {task.rounds:,}"
        return [
            cells.task(name),
            cells.several([learning.status(state), explain_pause(context.ledger, state)]),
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


def task(context: DashboardContext, name: str) -> Page:
    history = context.history(name)
    parts: list[Part] = [
        learning.headline(history),
        *learning.curves(history),
        learning.models(history),
        learning.phases(history),
        learning.terms(history),
    ]
    actions = [button_link(page.capitalize(), page, task=name) for page in ("miners", "tracks")]
    actions += _controls(name, history.progress)
    above = [cells.link("Tasks", "tasks"), learning.status(history.progress)]
    return Page("Tasks", name, parts, above, actions=actions, loading=unread(history))


def new_task(context: DashboardContext) -> Page:
    form = Form("failure.html", {"message": NO_SUBMITTING})
    if context.tools:
        try:
            offered = {"choices": context.tools.choices(), "suffixes": context.tools.suffixes}
        except Unusable as problem:
            abort(500, f"The built-in models could not be listed: {problem}.")
        form = Form("task.html", {**offered, "given": request.form})
    return Page("Tasks", "Submit a task", [form], [cells.link("Tasks", "tasks")], live=False)


def model(context: DashboardContext, weights: str) -> Page:
    link, *others = find_makers(context, weights)
    lineage = read_lineage(context.ledger, link.id)
    left_out = {name for step in lineage for name in step.left_out}
    influence = calculate_influence(lineage)
    outside = set(context.ledger.need(DIRECTORY).miners) - {part.miner for part in influence}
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
    if context.tools and link.step:
        actions.append(
            button_link("Download .keras", "keras", "primary", weights=weights, contest=link.id)
        )
    parts: list[Part] = [
        Facts("model", "Model", facts, SHARED if context.tools else NO_EXPORTING),
        tracks.influence(influence),
    ]
    above = [cells.link("Tasks", "tasks"), cells.task(link.task)]
    return Page("Tasks", f"Model {weights[:10]}", parts, above, actions=actions, live=False)


def find_makers(context: DashboardContext, weights: str) -> list[Link]:
    """The contests that produced a model: first the one that the address names, or the oldest."""
    contests = context.ledger.get(MAKER, weights)
    if not contests:
        raise NotFound(f"No model has the hash {weights[:64]}")
    links = context.ledger.get_many(LINK, contests)
    asked = request.args.get("contest")
    return sorted((links[contest] for contest in contests), key=lambda link: link.id != asked)


def _controls(name: str, progress: Progress) -> list[Cell]:
    if progress.status in ("finished", "cancelled"):
        return []
    warning = f"Cancel task {name}? Its finished rounds stand, but it cannot be started again."
    resume = [button("Resume", "resume", "primary", name=name)] * (progress.status == "paused")
    return [*resume, button("Cancel", "cancel", "danger", warning, name=name)]
