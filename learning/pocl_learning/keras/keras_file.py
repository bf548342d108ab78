"""A user's .keras file as a task's model."""

import logging
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pocl_learning.blueprint import MAX_BYTES
from pocl_learning.data.names import choices, fold, positions, quoted
from pocl_learning.data.reading import Reading
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras import allowed, architecture, units
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.model import Model
from pocl_learning.weights.tensors import Weights

_log = logging.getLogger(__name__)

_DROPPED = ("compile_config", "shared_object_id", "unroll")


def draft(path: Path, schema: Schema, reading: Reading | None) -> tuple[KerasBlueprint, Weights]:
    config = read_config(path)
    model, trained = _load(path, config)
    weights = {}
    for key, variable in architecture.keyed_variables(model).items():
        value = np.asarray(variable.numpy())
        if not np.isfinite(value).all():
            raise BadInput(f"{variable.path} holds values that are not finite; save a sound model")
        # The back ends differ in the width of an integer variable.
        weights[key] = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)

    parts = list(architecture.operations(model))
    if reading and (earlier := _exported_schema(path)):
        _check_meanings(earlier, schema)
        reading = msgspec.structs.replace(reading, scaling="none", target_scaling="none")
    blueprint = units.fit_units(config, model, trained, schema, reading)
    if len(blueprint.dump()) > MAX_BYTES:
        raise BadInput(f"its configuration is over {MAX_BYTES >> 20} MiB; simplify it")
    _try_out(blueprint, model, embeds=any(type(part).__name__ == "Embedding" for part in parts))
    # A warning, so that it is seen without any setting.
    _log.warning("%s %s", path.name, units.describe(blueprint))
    return blueprint, weights


def _exported_schema(path: Path) -> Schema | None:
    """Only a file from `pocl export` has one. It takes raw records, and answers in raw units."""
    try:
        return msgspec.convert(read_member(path, "pocl.json")["schema"], Schema)
    except (BadInput, KeyError, TypeError, msgspec.ValidationError):
        return None


def _check_meanings(earlier: Schema, schema: Schema) -> None:
    """An exported model knows categories and classes by their places."""
    for old, new in zip(earlier.columns, schema.columns, strict=False):
        moved = positions(new.categories, old.categories) != np.arange(len(new.categories))
        if fold(old.name) == fold(new.name) and moved.any():
            raise BadInput(
                f"it knows the column {quoted(old.name)} by the categories"
                f" {choices(old.categories)}, but the source has {choices(new.categories)};"
                " give it a source with the same ones"
            )
    places = positions(schema.classes, earlier.classes)
    if ((places >= 0) & (places != np.arange(len(places)))).any():
        raise BadInput(
            f"its classes are {choices(earlier.classes)}; list them so in `data.classes`"
        )


def _try_out(blueprint: KerasBlueprint, core: Any, embeds: bool) -> None:
    """Run the model on the highest record that the task admits, so that no miner fails on it."""
    model, schema = Model(blueprint), blueprint.schema
    highest = np.full((1, *schema.shape), schema.high).astype(schema.dtype)
    for at, column in enumerate(schema.columns):
        if column.categories:
            highest[0, at] = len(column.categories) - 1
    cure = f"; the data goes up to {highest.max():g}, so check each Embedding's input_dim"
    try:
        outputs = np.asarray(model.outputs(core, highest, training=False))
    except Exception as error:  # Each back end has its own kinds.
        raise BadInput(
            f"the model fails on this data ({architecture.reason(error)}){cure if embeds else ''}"
        ) from error
    # Where TensorFlow raises for an id beyond an embedding, JAX gives NaN.
    if embeds and np.isnan(outputs).any():
        raise BadInput(f"the model puts out NaN on this data{cure}")


def read_config(path: Path) -> dict[str, Any]:
    config: dict[str, Any] = _tidy(read_member(path, "config.json"), 0)
    allowed.check_architecture(config)
    if "InputLayer" not in architecture.class_names(config):
        raise BadInput("the model was saved before it had weights; begin it with a keras.Input")
    return config


def read_model(path: Path, config: dict[str, Any]) -> Any:
    return _load(path, config)[0]


def _load(path: Path, config: dict[str, Any]) -> tuple[Any, bool]:
    """The model, and whether it has been trained: some weight that starts at zero has moved."""
    architecture.outline(config)
    model = architecture.allocate(config)
    zeros = [variable for variable in _learned(model) if not variable.numpy().any()]
    try:
        model.load_weights(path.resolve())
    except Exception as error:  # h5py and Keras raise many kinds for a damaged file.
        raise BadInput(
            f"its weights cannot be read ({architecture.reason(error)}); save the model again"
        ) from error
    return model, any(variable.numpy().any() for variable in zeros)


def _learned(model: Any) -> list[Any]:
    """A Normalization's weights are left out: adapting it to the data is no training."""
    parts = (p for p in architecture.operations(model) if type(p).__name__ != "Normalization")
    return [variable for part in parts for variable in getattr(part, "weights", ())]


def read_member(path: Path, name: str) -> Any:
    """One of the JSON files inside a .keras file."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(name) as member:
            text = member.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise BadInput(f"its {name} is over {MAX_BYTES >> 20} MiB; simplify the model")
        return msgspec.json.decode(text)
    except OSError as error:
        raise BadInput(f"it cannot be read ({error.strerror}); check the path") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, msgspec.DecodeError, RuntimeError) as error:
        raise BadInput(
            f'it has no readable {name}; make the file with Keras 3\'s model.save("name.keras")'
        ) from error


def _tidy(value: Any, depth: int) -> Any:
    """Drop what the task decides: loss, optimiser, batch size and precision."""
    if depth > allowed.MAX_DEPTH:
        return value  # which the check that follows refuses
    if isinstance(value, list):
        return [_tidy(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") in ("DTypePolicy", "FloatDTypePolicy"):
        return "float32"
    tidy = {key: _tidy(item, depth + 1) for key, item in value.items() if key not in _DROPPED}
    if isinstance(tidy.get("batch_shape"), list):
        tidy["batch_shape"] = [None, *tidy["batch_shape"][1:]]
    return tidy
