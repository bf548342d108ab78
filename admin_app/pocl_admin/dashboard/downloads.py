"""A model as a file."""

from typing import IO

import flask

from pocl_admin.dashboard.desk import Desk
from pocl_admin.dashboard.pages.tasks import NO_EXPORTING, find_makers
from pocl_admin.dashboard.site import sentence
from pocl_admin.dashboard.tools import Unusable
from pocl_chaincode.grants import may_read
from pocl_chaincode.tables import GRANT, MEMBER, TASK
from pocl_ledger.errors import Forbidden
from pocl_service.app import reply_with_file


def weights(desk: Desk, weights: str) -> flask.Response:
    find_makers(desk, weights)
    return _attach(_open(desk, weights), f"{weights[:12]}.safetensors")


def keras(desk: Desk, weights: str) -> flask.Response:
    link = find_makers(desk, weights)[0]
    if not link.step:
        flask.abort(409, "These are a task's first weights: no round has trained them.")
    if desk.tools is None:
        flask.abort(501, NO_EXPORTING)
    blueprint = desk.ledger.need(TASK, link.task).blueprint
    try:
        with _open(desk, blueprint) as described, _open(desk, weights) as values:
            file = desk.tools.export(described, values)
    except Unusable as problem:
        flask.abort(422, sentence(f"No .keras file could be made: {problem}"))
    return _attach(file, f"{link.task}-{weights[:12]}.keras")


def _open(desk: Desk, artifact: str) -> IO[bytes]:
    """Under format 1 a task could name any hash as its first weights, and pass it for a model."""
    governor = desk.ledger.need(MEMBER, desk.door.governor.name)
    if not may_read(governor, desk.ledger.get(GRANT, artifact), ()):
        raise Forbidden(f"a governor may not read the artifact {artifact[:12]}")
    return desk.door.artifacts.open(artifact)


def _attach(file: IO[bytes], name: str) -> flask.Response:
    response = reply_with_file(file)
    response.headers.set("Content-Disposition", "attachment", filename=name)
    return response
