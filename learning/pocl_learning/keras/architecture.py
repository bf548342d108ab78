"""Building the Keras model that a checked configuration describes."""

import copy
import math
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pocl_learning import backend
from pocl_learning.errors import BadInput
from pocl_learning.keras import allowed, backends
from pocl_learning.weights.tensors import Role, make_key

T = TypeVar("T")


def outline(architecture: dict[str, Any]) -> Any:
    """A model within the limits, whose variables have no values: for stateless calls only."""
    keras = backend.keras()

    def build() -> Any:
        with keras.StatelessScope(initialize_variables=False):
            model = _deserialize(architecture)
            _check_size(model)
        return model

    def rehearse() -> None:
        build()

    if "Normalization" in class_names(architecture):
        # This layer alone computes with its variables while it is being built.
        _apart(lambda: backends.compiler().without_allocating(rehearse))
    return _apart(build)


def allocate(architecture: dict[str, Any]) -> Any:
    """An ordinary Keras model. Outline it first, to learn whether it is within the limits."""
    return _apart(lambda: _deserialize(architecture))


def keyed_variables(model: Any) -> dict[str, Any]:
    """The model's weights under their keys, in order."""
    roles: dict[int, Role] = {id(variable): "trained" for variable in model.trainable_weights}
    for layer in operations(model):
        if type(layer).__name__ == "BatchNormalization" and layer.trainable:
            for variable in layer.non_trainable_weights:
                roles[id(variable)] = "statistic" if "mean" in variable.name else "variance"
    return {
        # Keras numbers the variables that have no name of their own.
        make_key(at, re.sub(r"_\d+$", "", own.name), roles.get(id(own), "frozen")): own
        for at, own in enumerate(model.weights)
    }


def operations(model: Any) -> Iterator[Any]:
    """Every layer and operation from input to output, looking inside models and wrappers."""
    keras = backend.keras()
    if isinstance(model, keras.Model):
        for part in getattr(model, "operations", None) or model.layers:
            yield from operations(part)
    elif isinstance(model, keras.layers.TimeDistributed):
        yield from operations(model.layer)
    else:
        yield model


def refresh(model: Any) -> None:
    """Make Normalization layers read their variables again: they compute with a copy."""
    for layer in operations(model):
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()


def reason(error: Exception) -> str:
    """One of Keras's errors, without its colours and its dump of the configuration."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).rpartition("Exception encountered")[2]
    return " ".join(text.split()).removeprefix(": ")[:300]


def _apart(build: Callable[[], T]) -> T:
    """Run on a new thread, since Keras keeps its global state by thread.

    So the caller's dtype policy and name counters do not reach the model, and the list of
    variables that Keras means to allocate later is dropped.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(build).result()


def _deserialize(architecture: dict[str, Any]) -> Any:
    keras = backend.keras()
    try:
        model = keras.saving.deserialize_keras_object(copy.deepcopy(architecture), safe_mode=True)
        ends = len(model.inputs), len(model.outputs)
    except Exception as error:  # Keras raises many kinds for a configuration that it cannot build.
        raise BadInput(f"Keras cannot build the model: {reason(error)}") from error
    if ends[0] != 1:
        raise BadInput(
            f"the model has {ends[0]} inputs; give it one, and slice that inside the model"
        )
    if ends[1] != 1:
        raise BadInput(
            f"the model has {ends[1]} outputs, and a task has one label; keep that label's output, "
            "as in keras.Model(model.input, model.outputs[0])"
        )
    return model


def _check_size(model: Any) -> None:
    keras = backend.keras()
    parameters = sum(math.prod(variable.shape) for variable in model.weights)
    if parameters > allowed.MAX_PARAMETERS or len(model.weights) > allowed.MAX_TENSORS:
        raise BadInput(
            f"the model has {parameters:,} parameters in {len(model.weights):,} tensors; the "
            f"limits are {allowed.MAX_PARAMETERS:,} and {allowed.MAX_TENSORS:,}"
        )
    if not model.trainable_weights:
        raise BadInput("the model has nothing to train; unfreeze a layer")
    for tensor in keras.tree.flatten(model.outputs):
        if None in tensor.shape[1:]:
            raise BadInput(f"the model's output has the shape {tensor.shape}; pool or flatten it")
    if activations(model) > allowed.MAX_ACTIVATIONS:
        raise BadInput(
            f"the model's layers put out more than {allowed.MAX_ACTIVATIONS:,} values for one "
            "record; make them smaller"
        )


def activations(model: Any) -> int:
    """How many values the model's layers put out for one record."""
    return sum(
        math.prod(size or 1 for size in tensor.shape)
        for layer in operations(model)
        for node in layer._inbound_nodes[:1]
        for tensor in node.output_tensors
    )


def class_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield value.get("class_name", "")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from class_names(item)
