"""A user's .keras file as a task's model."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from pocl_learning.blueprint import MAX_BYTES
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras import allowed, architecture
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.model import Model
from pocl_learning.weights.tensors import Weights

_ENCODERS = ("Embedding", "CategoryEncoding")
_SCALERS = ("Rescaling", "Normalization")
_ARITHMETIC = ("Divide", "TrueDivide", "Multiply")
_SQUASHES = ("softmax", "sigmoid", "hard_sigmoid", "sparsemax")
_DROPPED = ("compile_config", "shared_object_id", "unroll")


def draft(path: Path, schema: Schema) -> tuple[KerasBlueprint, Weights]:
    config = read_config(path)
    model = read_model(path, config)
    weights = {}
    for key, variable in architecture.keyed_variables(model).items():
        value = np.asarray(variable.numpy())
        if not np.isfinite(value).all():
            raise BadInput(f"{variable.path} holds values that are not finite; save a sound model")
        # The back ends differ in the width of an integer variable.
        weights[key] = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)

    parts = list(architecture.operations(model))
    raw_inputs = _scales_inputs(parts) or "int" in model.inputs[0].dtype
    blueprint = KerasBlueprint(
        architecture=config,
        schema=schema,
        raw_inputs=raw_inputs,
        outputs=_class_outputs(parts) if schema.classes else _target_outputs(parts, raw_inputs),
    )
    if len(blueprint.dump()) > MAX_BYTES:
        raise BadInput(f"its configuration is over {MAX_BYTES >> 20} MiB; simplify it")
    _try_out(blueprint, model, embeds=any(type(part).__name__ == "Embedding" for part in parts))
    return blueprint, weights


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
    architecture.outline(config)
    model = architecture.allocate(config)
    try:
        model.load_weights(path.resolve())
    except Exception as error:  # h5py and Keras raise many kinds for a damaged file.
        raise BadInput(
            f"its weights cannot be read ({architecture.reason(error)}); save the model again"
        ) from error
    return model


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


def _scales_inputs(parts: list[Any]) -> bool:
    """Whether the model embeds its inputs, or scales them before any layer that learns."""
    if any(type(part).__name__ in _ENCODERS for part in parts):
        return True
    first = next(part for part in parts if _rescales(part) or getattr(part, "weights", None))
    return _rescales(first)


def _rescales(part: Any) -> bool:
    name = type(part).__name__
    # The layer named Multiply joins two branches; the operation is how Keras records `x * 2`.
    return name in _SCALERS or (name in _ARITHMETIC and not hasattr(part, "weights"))


def _last_activation(parts: list[Any]) -> str:
    for part in reversed(parts):
        name = type(part).__name__.lower()
        if name in (*_SQUASHES, "relu", "exp", "tanh"):
            return name
        if activation := getattr(part, "activation", None):
            return str(activation.__name__)
    return "linear"


def _class_outputs(parts: list[Any]) -> Literal["logits", "probabilities"]:
    return "probabilities" if _last_activation(parts) in _SQUASHES else "logits"


def _target_outputs(parts: list[Any], raw_inputs: bool) -> Literal["scaled", "raw"]:
    """A scaled target is far easier to learn, but some models have already chosen their units."""
    last = next(
        part for part in reversed(parts) if _rescales(part) or getattr(part, "weights", None)
    )
    if _rescales(last) or _last_activation(parts) != "linear":
        return "raw"
    bias = getattr(last, "bias", None)
    was_trained = bias is not None and bias.numpy().any()
    return "raw" if raw_inputs and was_trained else "scaled"
