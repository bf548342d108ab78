"""A model as a .keras file that plain Keras loads, and that takes raw records."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import msgspec

from pocl_learning import backend
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras import architecture, keras_file
from pocl_learning.keras.blueprint import Blueprint
from pocl_learning.keras.model import Model
from pocl_learning.weights.tensors import Weights

VERSION = 1
_MEMBER = "pocl.json"


def save(blueprint: Blueprint, weights: Weights, path: str | Path) -> None:
    """Write the whole file or nothing."""
    path, schema = Path(path), blueprint.schema
    if path.suffix != ".keras":
        raise BadInput(f"{path}: Keras loads only files whose names end in .keras; rename it")
    keras = backend.keras()
    model = Model(blueprint)
    core = architecture.allocate(blueprint.architecture)
    core.set_weights([weights[key] for key in model.variables])
    records = keras.Input(schema.shape, dtype=schema.dtype, name="raw_records")
    whole = keras.Model(records, model.answers(model.outputs(core, records)), name="pocl")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name).resolve()
            whole.save(partial)
            with zipfile.ZipFile(partial, "a") as archive:
                archive.writestr(
                    _MEMBER, msgspec.json.encode({"version": VERSION, "schema": schema})
                )
            partial.replace(path)
    except OSError as error:
        raise BadInput(
            f"{path}: it cannot be written ({error.strerror}); choose another place"
        ) from error


def load(path: str | Path) -> tuple[Any, Schema]:
    """The Keras model and the schema of an exported file, which need not be trusted."""
    path = Path(path)
    try:
        config = keras_file.read_config(path)
        schema = _read_schema(path)
        return keras_file.read_model(path, config), schema
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def column_names(path: Path) -> list[str]:
    """The columns that an exported model takes, in order. No other file names any."""
    try:
        return [column.name for column in _read_schema(path).columns]
    except BadInput:
        return []


def _read_schema(path: Path) -> Schema:
    try:
        about = keras_file.read_member(path, _MEMBER)
        version = msgspec.convert(about["version"], int)
        if version <= VERSION:
            return msgspec.convert(about["schema"], Schema)
    except (BadInput, KeyError, TypeError, msgspec.ValidationError) as error:
        raise BadInput("it does not describe its data; use a file from `pocl export`") from error
    raise BadInput(f"it has version {version}; upgrade pocl to read it")
