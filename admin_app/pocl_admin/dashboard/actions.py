"""What the buttons do. Each sends one call, signed by this organisation's governor."""

import msgspec
from flask import abort, g, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import FileStorage

from pocl_admin.clock import start_round
from pocl_admin.dashboard import site
from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.pages import tasks
from pocl_admin.dashboard.tools import TaskForm, Unusable
from pocl_chaincode.calls import Body, CancelTask, ResumeTask, Support, Withdraw
from pocl_chaincode.encoding import Name
from pocl_chaincode.records import Change, Issue, Outcome, Remove, SetSettings
from pocl_chaincode.tables import MOTION, TASK
from pocl_chaincode.words import Why
from pocl_ledger.artifacts import sign_submission
from pocl_ledger.errors import Misconfigured
from pocl_ledger.members import read_current_miners
from pocl_ledger.voting import approval
from pocl_service.parsing import read_money, read_setting

_SETTINGS = (
    "seed",
    "task.rounds",
    "task.epochs",
    "task.batch_size",
    "task.learning_rate",
    "task.aggregation",
    "task.judging",
    "data.label",
    "data.scaling",
    "data.target_scaling",
    "data.split",
)
_SWITCHES = ("data.evaluate", "data.publish")


def start(context: DashboardContext) -> ResponseReturnValue:
    _, outcome = start_round(context.ledger, context.admin.governor_key.need())
    return _answer(outcome, "", "now")


def submit(context: DashboardContext) -> ResponseReturnValue:
    if context.tools is None:
        abort(501, tasks.NO_SUBMITTING)
    try:
        form = _read_task_form(context)
        task, artifacts = context.tools.prepare(form)
        governor = context.admin.governor_key.need()
        call = sign_submission(context.admin.artifacts, governor, task, artifacts)
        (outcome,) = context.ledger.send([call])
        if not outcome.accepted:
            raise Unusable(outcome.note)
    except Unusable as problem:
        g.visit.notice = "bad", site.sentence(f"Nothing was submitted: {problem}")
        return site.show(context, tasks.new_task(context)), 400
    return _answer(outcome, f"Task {task.name} is in the queue.", "tasks")


def cancel(context: DashboardContext) -> ResponseReturnValue:
    name = request.form["name"]
    return _answer(_send(context, CancelTask(name)), f"Task {name} is cancelled.", "tasks")


def resume(context: DashboardContext) -> ResponseReturnValue:
    name = request.form["name"]
    return _answer(_send(context, ResumeTask(name)), f"Task {name} is in the queue again.", "tasks")


def vote(context: DashboardContext) -> ResponseReturnValue:
    motion = context.ledger.get(MOTION, request.form["motion"][:64])
    if motion is None or motion.status != "open":
        return _go("governance", "bad", "That proposal has already been decided.")
    return _support(context, Support(motion.change, request.form["agree"] == "yes", motion.repeat))


def withdraw(context: DashboardContext) -> ResponseReturnValue:
    outcome = _send(context, Withdraw(request.form["motion"]))
    return _answer(outcome, "The proposal is withdrawn.", "governance")


def propose(context: DashboardContext) -> ResponseReturnValue:
    try:
        support = approval(context.ledger, _read_change(), again="again" in request.form)
        return _support(context, support)
    except (Unusable, Misconfigured) as problem:
        return _go("governance", "bad", site.sentence(f"Nothing was proposed: {problem}"))


def _read_change() -> Change:
    kind, value = request.form["kind"], request.form.get("value", "").strip()
    name = _read_name("name")
    if kind == "remove":
        return Remove(name)
    if kind == "issue":
        return Issue(name, read_money(value))
    return SetSettings({name: read_setting(name, value)})


def _read_name(field: str) -> str:
    try:
        name: str = msgspec.convert(request.form.get(field, "").strip(), Name)
    except msgspec.ValidationError:
        raise Unusable("a name has 1 to 64 letters, digits, dots, dashes and underscores") from None
    return name


def _read_task_form(context: DashboardContext) -> TaskForm:
    name = _read_name("name")
    if context.ledger.get(TASK, name):
        raise Unusable(f"there already is a task {name}; choose another name")
    settings = {key: text for key in _SETTINGS if (text := request.form.get(key, "").strip())}
    settings |= {key: str(key in request.form).lower() for key in _SWITCHES}
    miners = tuple(read_current_miners(context.ledger))
    return TaskForm(name, _read_choice("task.model"), _read_choice("data.source"), settings, miners)


def _read_choice(field: str) -> str | FileStorage:
    """A built-in name, or the file that goes with the empty choice."""
    if chosen := request.form.get(field):
        return chosen
    file = request.files.get(f"{field}.file")
    if not (file and file.filename):
        raise Unusable(f"choose a file for the {'model' if field == 'task.model' else 'data'}")
    return file


def _support(context: DashboardContext, support: Support) -> ResponseReturnValue:
    outcome = _send(context, support)
    verb = "has" if outcome.code == Why.PASSED.code else "is"
    return _answer(outcome, f"The proposal {verb} {outcome.note}.", "governance")


def _send(context: DashboardContext, body: Body) -> Outcome:
    return context.ledger.send([context.admin.governor_key.need().sign(body)])[0]


def _answer(outcome: Outcome, success: str, page: str) -> ResponseReturnValue:
    if outcome.accepted:
        return _go(page, "good", success)
    return _go(page, "bad", site.sentence(f"The ledger refused: {outcome.note}"))


def _go(page: str, tone: str, message: str) -> ResponseReturnValue:
    g.visit.notice = (tone, message) if message else None
    return redirect(url_for(f".{page}"), 303)
