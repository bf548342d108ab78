"""A model as a .keras file that plain Keras loads, and that takes raw records."""

import tempfile
import zipfile
from pathlib import Path

import msgspec
import numpy as np

from pocl_learning import backend
from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.framework import Exported
from pocl_learning.keras import architecture, keras_file
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.model import Model
from pocl_learning.weights.tensors import Weights

VERSION = 1
_MEMBER = "pocl.json"
_BATCH_SIZE = 256


def save(blueprint: KerasBlueprint, weights: Weights, path: Path, offset: Array | None) -> None:
    """Write the whole file or nothing."""
    schema = blueprint.schema
    if path.suffix != ".keras":
        raise BadInput(f"{path}: Keras loads only files whose names end in .keras; rename it")
    keras = backend.keras()
    model = Model(blueprint)
    core = architecture.allocate(blueprint.architecture)
    core.set_weights([weights[key] for key in model.variables])
    records = keras.Input(schema.shape, dtype=schema.dtype, name="raw_records")
    answers = model.answers(model.outputs(core, records), offset)
    whole = keras.Model(records, answers, name="pocl")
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


def load(path: Path) -> Exported:
    config = keras_file.read_config(path)
    schema = read_schema(path)
    model = keras_file.read_model(path, config)
    return Exported(schema, lambda x: np.asarray(model.predict(x, _BATCH_SIZE, verbose=0)))


def read_schema(path: Path) -> Schema:
    try:
        about = keras_file.read_member(path, _MEMBER)
        version = msgspec.convert(about["version"], int)
        if version <= VERSION:
            return msgspec.convert(about["schema"], Schema)
    except (BadInput, KeyError, TypeError, msgspec.ValidationError) as error:
        raise BadInput("it does not describe its data; use a file from `pocl export`") from error
    raise BadInput(f"it has version {version}; upgrade pocl to read it")
