"""The jobs that need the learning stack, which this package may not import."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from werkzeug.datastructures import FileStorage

from pocl_chaincode.records import Task

MISSING = (
    "This admin app runs without Keras and TensorFlow, so it cannot {}."
    " Install pocl with them here, or use `{}` on a machine that has them."
)


class Unusable(Exception):
    """What the operator gave cannot be used. The message says why, and what to do."""


@dataclass(frozen=True)
class TaskForm:
    """A task, as the form describes it."""

    name: str
    model: str | FileStorage
    data: str | FileStorage
    settings: Mapping[str, str]
    """By their places in a task's file, such as `task.rounds`."""
    miners: Sequence[str]


@dataclass(frozen=True)
class Tools:
    choices: Callable[[], Mapping[str, Sequence[str]]]
    """The built-in names for `task.model`, `data.source` and `task.aggregation`."""
    suffixes: Sequence[str]
    """Of the data files that may be uploaded."""
    prepare: Callable[[TaskForm], tuple[Task, Sequence[bytes]]]
    """The task and its artifacts."""
    export: Callable[[IO[bytes], IO[bytes]], IO[bytes]]
    """A .keras file, from a blueprint and weights."""
