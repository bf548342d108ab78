"""/predict: the miner's own primary model, applied to records."""

import csv
import hmac
import logging
import math
import tempfile
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from flask import Response, abort, request
from msgspec import Meta
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Conflict, Unauthorized

from pocl_chaincode.encoding import Name, Record
from pocl_chaincode.records import Round, Track
from pocl_chaincode.tables import HEAD, PROGRESS, ROUND, TASK
from pocl_learning.cache import ArtifactCache
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.data.sources import load_inputs
from pocl_learning.errors import BadInput
from pocl_learning.prior import adjust
from pocl_learning.training import Training
from pocl_ledger.ledger import Ledger
from pocl_miner.priors import Priors, takes_prior
from pocl_service.app import read_body, reply, trust_caller

log = logging.getLogger(__name__)

MAX_RECORDS = 10_000

Row = dict[str, str | float | int | bool | None]


class Question(Record, frozen=True):
    records: Annotated[list[Row | list[Any]], Meta(min_length=1, max_length=MAX_RECORDS)]
    """For a table, objects by column name. Otherwise arrays of the task's shape, unscaled."""
    task: Name | None = None
    """By default, the task of the latest round."""


class Predictor:
    def __init__(
        self,
        name: str,
        ledger: Ledger,
        cache: ArtifactCache,
        priors: Priors,
        password: str | None,
        *,
        local: bool,
    ) -> None:
        self._name = name
        self._ledger = ledger
        self._cache = cache
        self._priors = priors
        self._password = password
        self._local = local

    def predict(self) -> Response:
        self._check_caller()
        question = read_body(Question)
        round, track = self._find_primary(question.task)
        task = self._ledger.need(TASK, round.task)
        schema = self._cache.blueprint(task.blueprint).schema
        try:
            x = (_from_rows if schema.columns else _from_arrays)(question.records, schema)
        except BadInput as error:
            abort(400, str(error))
        trainer = self._cache.trainer(task.blueprint, msgspec.convert(task.training, Training))
        answers = trainer.predict(self._cache.tensors(track.model), x)
        log.info("predicted %d record(s) with model %s", len(x), track.model[:12])
        answer: dict[str, object] = {"task": task.name, "step": track.step, "model": track.model}
        if schema.classes:
            offset = None
            if takes_prior(self._ledger, round, track, schema):
                offset = self._priors.find(self._ledger, round, track, self._name)
            answers, answer["local_prior"] = adjust(answers, offset), offset is not None
            answer["predictions"] = [schema.classes[at] for at in answers.argmax(axis=1)]
            answer |= {"classes": schema.classes, "probabilities": answers.tolist()}
        else:
            answer["predictions"] = answers.tolist()
        return reply(answer)

    def _check_caller(self) -> None:
        if self._password:
            given = request.headers.get("Authorization", "").encode()
            if not hmac.compare_digest(given, f"Bearer {self._password}".encode()):
                raise Unauthorized(
                    "send `Authorization: Bearer PASSWORD`",
                    www_authenticate=WWWAuthenticate("Bearer"),
                )
            trust_caller()
        elif not self._local:
            abort(403, "off loopback, /predict needs a `password` file in the miner's config")

    def _find_primary(self, task: str | None) -> tuple[Round, Track]:
        block = (self._ledger.need(PROGRESS, task) if task else self._ledger.need(HEAD)).block
        if block:
            round = self._ledger.need(ROUND, block)
            for track in round.tracks:
                if self._name in track.primaries and track.step:
                    return round, track
        raise Conflict(f"{self._name} has no trained model for this task: play a round first")


def _from_arrays(records: list[Any], schema: Schema) -> Array:
    try:
        x = np.asarray(records)
    except (ValueError, OverflowError):
        x = np.empty(0)
    flat = (math.prod(schema.shape),)
    # An image with one channel is usually written without it.
    if x.dtype.kind not in "iuf" or x.shape[1:] not in (schema.shape, schema.shape[:-1], flat):
        raise BadInput(f"each record must be an array of numbers with the shape {schema.shape}")
    if x[0].size != flat[0]:
        raise BadInput(f"each record must have {flat[0]} numbers, in the shape {schema.shape}")
    with np.errstate(all="ignore"):
        typed = x.astype(schema.dtype)
    if not (np.isfinite(typed) if typed.dtype.kind == "f" else typed == x).all():
        raise BadInput(f"each number must fit the type {schema.dtype}; send raw, unscaled values")
    return typed.reshape(len(x), *schema.shape)


def _from_rows(records: list[Any], schema: Schema) -> Array:
    """Through the reader of tables, so that a cell means what it would in a miner's file."""
    if not all(isinstance(record, dict) for record in records):
        names = ", ".join(column.name for column in schema.columns[:20])
        raise BadInput(f"each record must be an object with the columns {names}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            columns = list(dict.fromkeys(name for record in records for name in record))
            if len(columns) > 2 * max(map(len, records)):
                raise BadInput("the records must have the same columns")
            writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_ALL)
            writer.writeheader()
            writer.writerows(records)
        try:
            x = load_inputs(path, schema, Reading(decimal=".", encoding="utf-8"))
        except BadInput as error:
            raise BadInput(str(error).replace(str(path), "records")) from None
    if len(x) != len(records):
        raise BadInput("a record is empty: leave it out")
    return x
