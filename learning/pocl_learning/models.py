"""Drafting, training and exporting a model, whichever framework it belongs to."""

from pathlib import Path

import msgspec

from pocl_learning.blueprint import MAX_BYTES, VERSION, Blueprint
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.framework import Exported, Framework
from pocl_learning.keras.framework import KERAS
from pocl_learning.trainer import Trainer
from pocl_learning.training import Training
from pocl_learning.weights.tensors import Weights

FRAMEWORKS = {"keras": KERAS}
"""A blueprint names its framework in a `framework` field. One without that field is Keras's."""

BUILT_IN_MODELS = {name: owner for owner in FRAMEWORKS.values() for name in owner.built_in}
_BY_SUFFIX = {framework.suffix: framework for framework in FRAMEWORKS.values()}
_BY_BLUEPRINT = {framework.blueprint: framework for framework in FRAMEWORKS.values()}
_NOTHING_SET = Reading()


class _Heading(msgspec.Struct):
    version: int
    framework: str = "keras"


def draft(
    model: str | Path, schema: Schema, seed: int, reading: Reading | None = _NOTHING_SET
) -> tuple[Blueprint, Weights]:
    """The blueprint and first weights of a built-in model, or of a model's file.

    A file that leaves its units in doubt is refused, unless `reading` settles them. With None they
    are guessed, as they were for a task of format 1.
    """
    if isinstance(model, str) and model in BUILT_IN_MODELS:
        return BUILT_IN_MODELS[model].draft_built_in(model, schema, seed)
    path = Path(model)
    if path.suffix not in _BY_SUFFIX and path.exists():
        raise BadInput(
            f"{model}: only a .keras file can be a task's model; load this one with Keras 3, and "
            'call model.save("name.keras")'
        )
    if path.suffix not in _BY_SUFFIX:
        raise BadInput(
            f"there is no model {str(model)!r}; name one of {', '.join(BUILT_IN_MODELS)}, or a "
            'file made by model.save("name.keras")'
        )
    try:
        return _BY_SUFFIX[path.suffix].draft_file(path, schema, reading)
    except BadInput as error:
        raise BadInput(f"{model}: {error}") from error


def read_blueprint(data: bytes) -> Blueprint:
    """A stored blueprint, which need not be trusted."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"the blueprint is over {MAX_BYTES >> 20} MiB")
    try:
        heading = msgspec.json.decode(data, type=_Heading)
        if heading.version > VERSION:
            raise BadInput(f"it has version {heading.version}; upgrade pocl to read it")
        if heading.framework not in FRAMEWORKS:
            raise BadInput(f"it is for {heading.framework:.80}; upgrade pocl to read it")
        return msgspec.json.decode(data, type=FRAMEWORKS[heading.framework].blueprint)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"the blueprint cannot be used: {error}") from error


def make_trainer(blueprint: Blueprint, training: Training) -> Trainer:
    return _BY_BLUEPRINT[type(blueprint)].trainer(blueprint, training)


def export(
    blueprint: Blueprint, weights: Weights, path: str | Path, offset: Array | None = None
) -> None:
    """Write a file that takes raw records, and that the framework loads without pocl."""
    _BY_BLUEPRINT[type(blueprint)].export(blueprint, weights, Path(path), offset)


def load_exported(path: str | Path) -> Exported:
    """The model in a file from `export`, which need not be trusted."""
    try:
        return _reader_of(Path(path)).load_exported(Path(path))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def exported_columns(path: Path) -> list[str]:
    """The columns that an exported model takes, in order. No other file names any."""
    try:
        return [column.name for column in _reader_of(path).exported_schema(path).columns]
    except BadInput:
        return []


def _reader_of(path: Path) -> Framework:
    """For an unknown suffix it is Keras, which then says what is wrong with the file."""
    return _BY_SUFFIX.get(path.suffix, KERAS)
