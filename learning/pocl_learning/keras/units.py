"""The units in which a user's model takes its inputs and gives its answer.

Where its layers show them, those count. A fresh, plain model expects none, and gets the ones that
are easiest to learn. Any other is refused until the task states them.
"""

from itertools import takewhile
from typing import Any, Literal

import msgspec

from pocl_learning.data.reading import Reading
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras import architecture
from pocl_learning.keras.blueprint import KerasBlueprint

_ENCODERS = ("Embedding", "CategoryEncoding")
_SCALERS = ("Rescaling", "Normalization")
_ARITHMETIC = ("Divide", "TrueDivide", "Multiply")
_SQUASHES = ("softmax", "sigmoid", "hard_sigmoid", "sparsemax")
_ANY_SCALE = """InputLayer Identity Dropout SpatialDropout Flatten Permute RepeatVector Reshape
    Cropping UpSampling ZeroPadding MaxPooling AveragePooling GlobalMaxPooling GlobalAveragePooling
    CenterCrop Resizing RandomCrop RandomFlip RandomRotation RandomTranslation RandomZoom
    Concatenate ExpandDims GetItem Squeeze Stack Take Transpose"""
"""Parts that only move or pool values, so that they do the same at any scale."""


def fit_units(
    config: dict[str, Any], model: Any, trained: bool, schema: Schema, reading: Reading | None
) -> KerasBlueprint:
    """The model's blueprint. Without a `reading`, doubts are settled as they were in format 1."""
    parts = list(architecture.operations(model))
    raw_inputs = _scales_inputs(parts) or "int" in model.inputs[0].dtype
    if reading and not (raw_inputs or reading.scaling):
        _check_inputs(parts, trained, schema)
    outputs: Literal["logits", "probabilities", "scaled", "raw"]
    if schema.classes:
        outputs = "probabilities" if _last_activation(parts) in _SQUASHES else "logits"
    elif reading is None:
        outputs = _guess_target(parts, raw_inputs)
    else:
        scaling = _target_scaling(parts, trained, reading)
        outputs = "raw" if scaling == "none" else "scaled"
        if scaling == "spread":
            schema = msgspec.structs.replace(schema, target_offset=0.0)
    return KerasBlueprint(
        architecture=config, schema=schema, raw_inputs=raw_inputs, outputs=outputs
    )


def describe(blueprint: KerasBlueprint) -> str:
    schema = blueprint.schema
    if blueprint.raw_inputs:
        inputs = "raw values, since it scales or embeds them itself"
    elif not any(schema.offset) and set(schema.scale) == {1}:
        inputs = "raw values"
    elif schema.dtype == "uint8":
        inputs = f"values divided by {schema.scale[0]:g}"
    else:
        inputs = "standardised values"
    less = f"less {schema.target_offset:g}, " if schema.target_offset else ""
    outputs = {
        "raw": "the target in its own units",
        "scaled": f"the target {less}divided by {schema.target_scale:g}",
    }.get(blueprint.outputs, blueprint.outputs)
    return f"receives {inputs}; its output is read as {outputs}"


def _check_inputs(parts: list[Any], trained: bool, schema: Schema) -> None:
    first = takewhile(lambda part: not getattr(part, "weights", None), parts)
    names = (type(part).__name__ for part in first)
    step = next((name for name in names if name.rstrip("123D") not in _ANY_SCALE.split()), None)
    if step or trained:
        cause = f"its {step} step depends on the inputs' scale" if step else "it has been trained"
        pixels = ", `unit` for pixels from 0 to 1" if schema.dtype == "uint8" else ""
        raise BadInput(
            f"{cause}, so say what it expects: set `data.scaling` to `none` for raw values"
            f"{pixels}, or `standard` for mean 0 and deviation 1"
        )


def _target_scaling(parts: list[Any], trained: bool, reading: Reading) -> str:
    stated, activation = reading.target_scaling, _last_activation(parts)
    if _rescales(_last_weighing(parts)):
        return stated or "none"
    if activation != "linear" and stated not in ("spread", "none"):
        raise BadInput(
            f"it ends in {activation}, which cannot give a standardised target; remove that, or "
            "set `data.target_scaling` to `spread` for the target divided by its deviation, or to "
            "`none` if the model already answers in the target's own units"
        )
    if trained and not stated:
        raise BadInput(
            "it has been trained, so say how it answers: set `data.target_scaling` to `none` for "
            "the target's own units, or `standard` for mean 0 and deviation 1"
        )
    return stated or "standard"


def _guess_target(parts: list[Any], raw_inputs: bool) -> Literal["scaled", "raw"]:
    last = _last_weighing(parts)
    if _rescales(last) or _last_activation(parts) != "linear":
        return "raw"
    bias = getattr(last, "bias", None)
    return "raw" if raw_inputs and bias is not None and bias.numpy().any() else "scaled"


def _scales_inputs(parts: list[Any]) -> bool:
    """Whether the model embeds its inputs, or scales them before any layer that learns."""
    if any(type(part).__name__ in _ENCODERS for part in parts):
        return True
    return _rescales(_last_weighing(parts[::-1]))


def _last_weighing(parts: list[Any]) -> Any:
    """The last part that rescales or has weights."""
    return next(p for p in reversed(parts) if _rescales(p) or getattr(p, "weights", None))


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
