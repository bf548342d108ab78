"""What a framework's folder, such as `keras/`, gives to `models.py`."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from pocl_learning.blueprint import Blueprint
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.trainer import Trainer
from pocl_learning.training import Training
from pocl_learning.weights.tensors import Weights


class Exported(NamedTuple):
    """A model from an exported file."""

    schema: Schema
    predict: Callable[[Array], Array]
    """From raw records, what `Trainer.predict` gives."""


class Framework(NamedTuple):
    """Making one must not import the library, which takes seconds."""

    suffix: str
    """Of its model files."""
    built_in: Collection[str]
    """The names of its built-in models."""
    blueprint: type[Blueprint]
    """`trainer` and `export` are given only blueprints of this type."""
    draft_built_in: Callable[[str, Schema, int], tuple[Blueprint, Weights]]
    draft_file: Callable[[Path, Schema, Reading | None], tuple[Blueprint, Weights]]
    trainer: Callable[[Any, Training], Trainer]
    export: Callable[[Any, Weights, Path, Array | None], None]
    """Its last argument is a site's offset, to add to the logits."""
    load_exported: Callable[[Path], Exported]
    exported_schema: Callable[[Path], Schema]
