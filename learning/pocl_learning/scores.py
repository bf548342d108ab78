"""How good predictions are."""

import math

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.prior import adjust

LEAST_PROBABILITY = 1e-7
"""A smaller probability counts as this, so that one record cannot decide a ballot."""
SUM_TOLERANCE = 1e-3


def losses(schema: Schema, predictions: Array, y: Array, offset: Array | None = None) -> Array:
    """Each record's cross-entropy, after a site's offset, or its squared error in raw units.

    All are infinite if the predictions are not valid for these records.
    """
    if not _valid(schema, predictions, y):
        return np.full(len(y), math.inf)
    if not schema.classes:
        with np.errstate(over="ignore"):
            return np.asarray(np.square(predictions.astype(np.float64) - y))
    predictions = adjust(predictions, offset)
    # Dividing by the sum leaves nothing to gain from the tolerance.
    right = predictions[np.arange(len(y)), y] / predictions.sum(axis=1, dtype=np.float64)
    return np.asarray(np.abs(np.log(np.maximum(right, LEAST_PROBABILITY))))


def loss(schema: Schema, predictions: Array, y: Array, offset: Array | None = None) -> float:
    """The mean of `losses`, and infinite if there are no records."""
    with np.errstate(over="ignore"):
        return float(losses(schema, predictions, y, offset).mean()) if len(y) else math.inf


def metrics(schema: Schema, predictions: Array, y: Array) -> dict[str, float]:
    """`loss` with `accuracy`, or with `rmse` and `r2`."""
    value = loss(schema, predictions, y)
    finite = math.isfinite(value)
    if schema.classes:
        accuracy = float((predictions.argmax(axis=1) == y).mean()) if finite else 0.0
        return {"loss": value, "accuracy": accuracy}
    if not finite:
        return {"loss": value, "rmse": value, "r2": -value}
    variance = float(y.var(dtype=np.float64))
    r2 = 1 - value / variance if variance else float(value == 0)
    return {"loss": value, "rmse": math.sqrt(value), "r2": r2}


def _valid(schema: Schema, predictions: Array, y: Array) -> bool:
    shape = (len(y), len(schema.classes)) if schema.classes else (len(y),)
    if not len(y) or predictions.shape != shape or predictions.dtype.kind != "f":
        return False
    if not schema.classes:
        return bool(np.isfinite(predictions).all())
    # NaN fails every comparison.
    return bool(
        predictions.min() >= 0
        and predictions.max() <= 1 + SUM_TOLERANCE
        and np.abs(predictions.sum(axis=1, dtype=np.float64) - 1).max() <= SUM_TOLERANCE
    )
