"""The built-in models, as Keras configurations sized from a schema. Each puts out logits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.model import Model, one_hot_shape
from pocl_learning.weights.tensors import Weights

Layer = tuple[str, dict[str, Any]]

_FLATTEN: Layer = ("Flatten", {})
_POOL: Layer = ("MaxPooling2D", {"pool_size": 2, "data_format": "channels_last"})


def _dense(units: int) -> Layer:
    return "Dense", {"units": units, "activation": "relu"}


def _conv(filters: int) -> Layer:
    fixed = {"kernel_size": 3, "padding": "same", "data_format": "channels_last"}
    return "Conv2D", {"filters": filters, "activation": "relu", **fixed}


def _mlp() -> list[Layer]:
    return [_FLATTEN, _dense(128)]


def _table_mlp() -> list[Layer]:
    """Without dropout, a few hundred rows are soon learnt by heart."""
    return [*_mlp(), ("Dropout", {"rate": 0.5})]


def _cnn() -> list[Layer]:
    """The tracks paper's model for MNIST."""
    return [_conv(32), _POOL, _conv(64), _POOL, _FLATTEN, _dense(128)]


def _cifar_cnn() -> list[Layer]:
    """The PoCL paper's model."""
    # With Keras's 0.99, the statistics would lag by hundreds of steps, and so by many rounds.
    norm: Layer = ("BatchNormalization", {"momentum": 0.9})
    blocks = [[_conv(filters), norm, _conv(filters), norm, _POOL] for filters in (32, 64, 128)]
    return [*(layer for block in blocks for layer in block), _FLATTEN, ("Dropout", {"rate": 0.5})]


def _rul_mlp() -> list[Layer]:
    """The tracks paper's model for an engine's remaining life."""
    return [_FLATTEN, _dense(32), ("Dropout", {"rate": 0.2})]


MODELS: dict[str, Callable[[], list[Layer]]] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "cifar-cnn": _cifar_cnn,
    "rul-mlp": _rul_mlp,
    "table-mlp": _table_mlp,
}


def draft(name: str, schema: Schema, seed: int) -> tuple[KerasBlueprint, Weights]:
    blueprint = KerasBlueprint(
        architecture=configuration(name, schema),
        schema=schema,
        outputs="logits" if schema.classes else "scaled",
    )
    random = np.random.default_rng(seed % 2**64)
    variables = Model(blueprint).variables
    return blueprint, {key: _first_value(value, random) for key, value in variables.items()}


def _first_value(variable: Any, random: np.random.Generator) -> Array:
    """Keras's defaults, but drawn by NumPy so that both back ends start from the same model."""
    shape = tuple(variable.shape)
    if variable.name != "kernel":
        return np.full(shape, variable.name in ("gamma", "moving_variance"), np.float32)
    glorot = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
    return random.uniform(-glorot, glorot, shape).astype(np.float32)


def configuration(name: str, schema: Schema) -> dict[str, Any]:
    body = MODELS[name]()
    shape = one_hot_shape(schema)
    if pools := body.count(_POOL):
        if len(shape) not in (2, 3) or min(shape[:2]) < 2**pools:
            raise BadInput(
                f"{name} needs images of at least {2**pools} × {2**pools}, but a record has the "
                f"shape {schema.shape}; use mlp"
            )
        shape = (*shape, 1)[:3]
    layers = [
        ("InputLayer", {"batch_shape": [None, *shape]}),
        *body,
        ("Dense", {"units": len(schema.classes) or 1}),
    ]
    entries = [
        {"module": "keras.layers", "class_name": kind, "config": {"name": f"layer{at}", **config}}
        for at, (kind, config) in enumerate(layers)
    ]
    config = {"name": name.replace("-", "_"), "layers": entries}
    return {
        "module": "keras",
        "class_name": "Sequential",
        "config": config,
        "build_config": {"input_shape": [None, *shape]},
    }
