"""A model as a file."""

import io

import flask

from pocl_admin.dashboard.desk import Desk
from pocl_admin.dashboard.pages.tasks import NO_EXPORTING, find_makers
from pocl_admin.dashboard.site import sentence
from pocl_admin.dashboard.tools import Unusable
from pocl_chaincode.grants import may_read
from pocl_chaincode.tables import GRANT, MEMBER, TASK
from pocl_ledger.errors import Forbidden


def weights(desk: Desk, weights: str) -> flask.Response:
    find_makers(desk, weights)
    return _attach(_read(desk, weights), f"{weights[:12]}.safetensors")


def keras(desk: Desk, weights: str) -> flask.Response:
    link = find_makers(desk, weights)[0]
    if desk.tools is None:
        flask.abort(501, NO_EXPORTING)
    blueprint = _read(desk, desk.ledger.need(TASK, link.task).blueprint)
    try:
        file = desk.tools.export(blueprint, _read(desk, weights))
    except Unusable as problem:
        flask.abort(422, sentence(f"No .keras file could be made: {problem}"))
    return _attach(file, f"{link.task}-{weights[:12]}.keras")


def _read(desk: Desk, artifact: str) -> bytes:
    """A task can name any hash as its first weights, and so make it look like a model."""
    governor = desk.ledger.need(MEMBER, desk.door.governor.name)
    if not may_read(governor, desk.ledger.get(GRANT, artifact), ()):
        raise Forbidden(f"a governor may not read the artifact {artifact[:12]}")
    return desk.door.artifacts.get(artifact)


def _attach(data: bytes, name: str) -> flask.Response:
    response = flask.send_file(
        io.BytesIO(data), "application/octet-stream", as_attachment=True, download_name=name
    )
    response.headers["Cache-Control"] = "no-store"
    return response
