"""Telling classes from quantities, and turning labels into class indices."""

from collections.abc import Callable, Sequence

import numpy as np

from pocl_learning.data.limits import MAX_CLASSES, check_limit
from pocl_learning.data.names import choices, distinct, fold, keys_of, positions, quoted
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput


def are_quantities(numbers: Array) -> bool:
    """Whether numeric labels are amounts. Class numbers are whole, and few or without gaps."""
    values = np.unique(numbers[np.isfinite(numbers)]).astype(np.float64)
    if (values != np.floor(values)).any():
        return True
    if len(values) <= 2:
        return False
    gapless = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    few = len(values) <= 20 and 2 * len(values) <= len(numbers)
    return not (few or (gapless and 5 * len(values) <= len(numbers)))


def fix_classes(where: object, labels: Sequence[str], reading: Reading) -> tuple[str, ...]:
    """The task's classes: those that `classes` lists, in its order, or those in the sample."""
    classes = distinct(labels)
    if reading.classes:
        found = {fold(name): name for name in classes}
        classes = tuple(
            next((found[key] for key in sorted(keys_of(name)) if key in found), str(name))
            for name in reading.classes
        )
        if len(distinct(classes)) < len(classes):
            raise BadInput(f"{where}: `classes` holds an empty name or a repeat; remove it")
    if len(classes) < 2:
        raise BadInput(
            f"{where}: a task needs two classes or more, and the labels hold {choices(classes)};"
            " add records of the others, or list them all under `classes`"
        )
    check_limit(where, len(classes), MAX_CLASSES, "classes", "check `label` and `kind`")
    return classes


def class_indices(
    labels: Sequence[str], classes: Sequence[str], place: Callable[[int], str]
) -> Array:
    indices = positions(labels, classes)
    if (indices < 0).any():
        at = int(indices.argmin())
        raise BadInput(
            f"{place(at)}: the label {quoted(labels[at])} is none of the task's classes"
            f" ({choices(classes, labels[at])}); correct it or remove the record"
        )
    return indices
