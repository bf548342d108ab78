"""A site's own classes' frequencies, kept out of the shared model (logit adjustment, as in FedLC).

A site adds log(its frequency / the task's) to each class's logit. What it then learns holds for
the task's frequencies, so its update does not pull the model towards its own.
"""

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema


def task_prior(y: Array, classes: int) -> tuple[float, ...]:
    """To two digits, since the schema is published and the counts need not be."""
    return tuple(float(f"{share:.2g}") for share in _frequencies(y, classes))


def site_offset(schema: Schema, y: Array) -> Array | None:
    """What a site with these labels adds to the logits. None if the task has no prior."""
    if not schema.prior:
        return None
    return np.log(_frequencies(y, len(schema.classes)) / schema.prior).astype(np.float32)


def adjust(probabilities: Array, offset: Array | None) -> Array:
    """The probabilities that adding the offset to their logits would have given."""
    if offset is None:
        return probabilities
    weighted = probabilities * np.exp(offset, dtype=np.float64)
    return np.asarray(weighted / weighted.sum(axis=1, keepdims=True), probabilities.dtype)


def _frequencies(y: Array, classes: int) -> Array:
    """One more of each class than there is, so that none is impossible."""
    return np.asarray((np.bincount(y, minlength=classes) + 1) / (len(y) + classes))
