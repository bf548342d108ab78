"""A task's model as functions of its weights, from raw records to answers in raw units.

The same functions make the training graph and, on symbolic tensors, the exported model.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pocl_learning import backend
from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras import architecture, backends
from pocl_learning.keras.backends.interface import Tensor
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.weights.tensors import role_of

_TINY = 1e-30
"""Keeps the logarithm of a probability of 0, and its gradient, finite."""
_KEPT_IN_FLOAT32 = ("preprocessing", "reshaping", "input_layer", "identity", "masking")
"""Layers from these modules of Keras may see raw inputs, which bfloat16 would round."""


def one_hot_shape(schema: Schema) -> tuple[int, ...]:
    """A record's shape once each category has an input of its own."""
    width = sum(len(column.categories) or 1 for column in schema.columns)
    return (width,) if schema.columns else schema.shape


class Model:
    """An architecture, fitted to the task's records and labels. It holds no weights.

    Calls leave traces in Keras's layers, so only one thread at a time may make them.
    """

    def __init__(self, blueprint: KerasBlueprint, precision: str = "float32") -> None:
        self._keras = backend.keras()
        self._ops = self._keras.ops
        self.blueprint, self._schema = blueprint, blueprint.schema
        self.core = architecture.outline(blueprint.architecture)
        self.variables = architecture.keyed_variables(self.core)
        self.trained = [at for at, key in enumerate(self.variables) if role_of(key) == "trained"]
        weights = {id(variable) for variable in self.core.weights}
        self.seeds = list({id(v): v for v in self.core.variables if id(v) not in weights}.values())
        """The states of the layers that draw random numbers."""
        self.stateful = [*self.variables.values(), *self.seeds]
        self._shape, self._one_hot = self._fit_inputs()
        self._width = self._fit_outputs()
        if precision == "bfloat16":
            self._lower_precision()
        parts = list(architecture.operations(self.core))
        self.convolves = any("Conv" in type(part).__name__ for part in parts)
        for part in parts:
            backends.compiler().tune(part)

    def call(
        self, values: Sequence[Tensor], x: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """From the values of `stateful`: the outputs, the new values, and the penalties."""
        mapping = list(zip(self.stateful, values, strict=True))
        with self._keras.StatelessScope(mapping, training, initialize_variables=False) as scope:
            architecture.refresh(self.core)
            outputs = self.outputs(self.core, x, training=training)
            penalties = self.core.losses if training else []
        return outputs, list(map(scope.get_current_value, self.stateful)), penalties

    def outputs(self, core: Any, x: Tensor, **mode: bool) -> Tensor:
        """What the architecture makes of raw records: float32, one row for each."""
        ops, tree = self._ops, self._keras.tree
        # A model may have been given its one input in a list or a dictionary.
        inputs = tree.pack_sequence_as(getattr(core, "_inputs_struct", 0), [self._inputs(x)])
        (outputs,) = tree.flatten(core(inputs, **mode))
        return ops.reshape(ops.cast(outputs, "float32"), (-1, self._width))

    def answers(self, outputs: Tensor, offset: Tensor = None) -> Tensor:
        """Each class's probability, after a site's offset, or the target in its own units."""
        ops, schema = self._ops, self._schema
        if schema.classes:
            return ops.softmax(self._logits(outputs, offset))
        if self.blueprint.outputs == "scaled":
            outputs = ops.add(ops.multiply(outputs, schema.target_scale), schema.target_offset)
        return ops.squeeze(outputs, 1)

    def losses(self, outputs: Tensor, y: Tensor, offset: Tensor) -> Tensor:
        """Each record's cross-entropy, or its squared error in units of the target's scale."""
        ops, schema = self._ops, self._schema
        if schema.classes:
            logits = self._logits(outputs, offset if schema.prior else None)
            return ops.sparse_categorical_crossentropy(y, logits, from_logits=True)
        return ops.square((self.answers(outputs) - y) / schema.target_scale)

    def _inputs(self, x: Tensor) -> Tensor:
        ops, schema = self._ops, self._schema
        dtype = self.core.inputs[0].dtype
        if schema.columns:
            x = ops.where(ops.isnan(x), _floats([column.fill for column in schema.columns]), x)
        if not self.blueprint.raw_inputs:
            x = ops.cast(x, "float32")
            if any(schema.offset):
                x = ops.subtract(x, _floats(schema.offset))
            x = ops.multiply(x, 1 / _floats(schema.scale))
        if self._one_hot:
            places = [
                (at, index, bool(column.categories))
                for at, column in enumerate(schema.columns)
                for index in range(len(column.categories) or 1)
            ]
            sources, indices, categorical = zip(*places, strict=True)
            x = ops.take(x, np.array(sources, np.int32), axis=1)
            chosen = ops.cast(ops.equal(x, _floats(indices)), "float32")
            x = ops.where(np.array(categorical), chosen, x)
        return ops.reshape(ops.cast(x, dtype), (-1, *self._shape))

    def _logits(self, outputs: Tensor, offset: Tensor = None) -> Tensor:
        ops = self._ops
        if offset is not None:
            return ops.add(self._logits(outputs), offset)
        one_unit = self._width < len(self._schema.classes)
        if self.blueprint.outputs == "logits":
            return ops.multiply(outputs, _floats([0, 1])) if one_unit else outputs
        if one_unit:
            outputs = ops.concatenate([ops.subtract(1.0, outputs), outputs], axis=1)
        return ops.log(ops.maximum(outputs, _TINY))

    def _fit_inputs(self) -> tuple[tuple[int, ...], bool]:
        """The shape in which the architecture takes a record, and whether that is one-hot."""
        wanted, record = tuple(self.core.inputs[0].shape[1:]), self._schema.shape
        expanded = one_hot_shape(self._schema)
        for shape in (expanded, record):
            for form in (shape, (*shape, 1)):
                if len(form) == len(wanted) and all(
                    size in (None, given) for size, given in zip(wanted, form, strict=True)
                ):
                    return form, shape != record
            # Axes of length 1 and flattening leave the order of the values alone.
            squeezed = [size for size in wanted if size != 1]
            if squeezed in ([size for size in shape if size != 1], [math.prod(shape)]):
                return wanted, shape != record
        other = f", or {expanded} with one input for each category" if expanded != record else ""
        raise BadInput(
            f"the model takes records of shape {wanted}, but the data's have {record}{other}; "
            "change the model's keras.Input"
        )

    def _fit_outputs(self) -> int:
        shape, classes = tuple(self.core.outputs[0].shape[1:]), len(self._schema.classes)
        width = math.prod(shape)
        is_vector = width == max(shape, default=1)
        widths = (1, 2) if classes == 2 else (classes or 1,)
        if not is_vector or width not in widths:
            wanted = f"{classes} classes" if classes else "one number to predict"
            raise BadInput(
                f"the model puts out the shape {shape}, but the data has {wanted}; end the model "
                f"with Dense({classes or 1})"
            )
        return int(width)

    def _lower_precision(self) -> None:
        """The last layer with weights and what follows it stay in float32, for the loss's sake."""
        parts = architecture.operations(self.core)
        layers = [part for part in parts if isinstance(part, self._keras.Layer)]
        last = max(at for at, layer in enumerate(layers) if layer.weights)
        for layer in layers[:last]:
            if not any(word in type(layer).__module__ for word in _KEPT_IN_FLOAT32):
                for part in layer._flatten_layers():
                    part.dtype_policy = "mixed_bfloat16"


def _floats(values: Sequence[float]) -> Any:
    return np.array(values, np.float32)
