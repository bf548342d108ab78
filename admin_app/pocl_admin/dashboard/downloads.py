"""A model as a file."""

from typing import IO

import flask

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.pages.tasks import NO_EXPORTING, find_makers
from pocl_admin.dashboard.site import sentence
from pocl_admin.dashboard.tools import Unusable
from pocl_chaincode.grants import may_read
from pocl_chaincode.tables import GRANT, MEMBER, TASK
from pocl_ledger.errors import Forbidden
from pocl_service.app import reply_with_file


def weights(context: DashboardContext, weights: str) -> flask.Response:
    find_makers(context, weights)
    return _attach(_open(context, weights), f"{weights[:12]}.safetensors")


def keras(context: DashboardContext, weights: str) -> flask.Response:
    link = find_makers(context, weights)[0]
    if not link.step:
        flask.abort(409, "These are a task's first weights: no round has trained them.")
    if context.tools is None:
        flask.abort(501, NO_EXPORTING)
    blueprint = context.ledger.need(TASK, link.task).blueprint
    try:
        with _open(context, blueprint) as described, _open(context, weights) as values:
            file = context.tools.export(described, values)
    except Unusable as problem:
        flask.abort(422, sentence(f"No .keras file could be made: {problem}"))
    return _attach(file, f"{link.task}-{weights[:12]}.keras")


def _open(context: DashboardContext, artifact: str) -> IO[bytes]:
    """Under format 1 a task could name any hash as its first weights, and pass it for a model."""
    governor = context.ledger.need(MEMBER, context.admin.governor.name)
    if not may_read(governor, context.ledger.get(GRANT, artifact), ()):
        raise Forbidden(f"a governor may not read the artifact {artifact[:12]}")
    return context.admin.artifacts.open(artifact)


def _attach(file: IO[bytes], name: str) -> flask.Response:
    response = reply_with_file(file)
    response.headers.set("Content-Disposition", "attachment", filename=name)
    return response
