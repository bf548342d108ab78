"""The trainer of Keras models."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pocl_learning import scores
from pocl_learning.data.records import Array, Records
from pocl_learning.errors import BadInput
from pocl_learning.keras import architecture, backends
from pocl_learning.keras.backends.interface import Epoch, Forward, Step, Tensor, Tree
from pocl_learning.keras.model import Model
from pocl_learning.keras.step import first_state, take_step
from pocl_learning.trainer import Trained, Trainer
from pocl_learning.training import Training
from pocl_learning.weights.clipping import update_norms
from pocl_learning.weights.tensors import Weights, blank, forms_of, role_of

_CACHED_VALUES = 1 << 23
"""Records are predicted in pieces whose activations add up to about this."""


class Validation(NamedTuple):
    """What a site's validation loss follows from."""

    records: Records
    offset: Array | None


@dataclass
class BestEpoch:
    """One model's lowest validation loss so far, for early stopping."""

    values: list[Tensor] | None = None
    loss: float = math.inf
    epochs_since: int = 0

    def review(self, values: list[Tensor], loss: float) -> None:
        self.epochs_since += 1
        if loss < self.loss:
            self.values, self.loss, self.epochs_since = values, loss, 0


class KerasTrainer(Trainer):
    """Runs two compiled graphs, an epoch and a forward pass. Each is traced on its first use."""

    def __init__(self, model: Model, training: Training) -> None:
        self.schema, self._model, self._training = model.blueprint.schema, model, training
        self._compiler = backends.compiler()
        self._label_dtype = "int32" if self.schema.classes else "float32"
        self._tracing = threading.Lock()
        self._epoch: Epoch | None = None
        self._forward: Forward | None = None

    def train(
        self,
        starts: Sequence[Weights],
        train: Records,
        validation: Records,
        seed: int,
        offset: Array | None = None,
    ) -> list[Trained]:
        data = self._place_records(train)
        return [
            self._train_one(start, data, Validation(validation, offset), seed) for start in starts
        ]

    def predict(self, weights: Weights, x: Array) -> Array:
        return self._predict(self._place(self._arrays(weights)), x)

    def _train_one(self, start: Weights, data: Tree, validation: Validation, seed: int) -> Trained:
        random = np.random.default_rng(seed % 2**64)
        values = self._place(chain(self._arrays(start), self._draw_seeds(random)))
        offset = self._compiler.place(self._fill(validation.offset), "float32")
        state, constants = first_state(self._model, self._training, values, offset, self._zeros)
        patience = self._training.patience if len(validation.records) else None
        best = BestEpoch()
        for batches in self._epochs(data, random):
            state = self._compiled_epoch()(state, constants, data, *batches)
            if patience:
                best.review(state.values, self._loss(state.values, validation))
                if best.epochs_since >= patience:
                    break
        return self._result(start, state.values, best, validation)

    def _draw_seeds(self, random: np.random.Generator) -> list[Array]:
        return [random.integers(2**30, size=2) for _ in self._model.seeds]

    def _epochs(self, data: Tree, random: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """For each epoch: each batch's records, and each record's share of its batch's loss.

        The last batch is filled up with records whose share is 0. So all batches have one shape,
        and batch norm never takes its statistics from a lone record.
        """
        count, size = data[1].shape[0], self._training.batch_size
        shape = math.ceil(count / size), size
        real = (np.arange(math.prod(shape)) < count).reshape(shape)
        shares = (real / real.sum(axis=1, keepdims=True)).astype(np.float32)
        for _ in range(self._training.epochs if count else 0):
            yield np.resize(random.permutation(count).astype(np.int32), shape), shares

    def _result(
        self, start: Weights, last: list[Tensor], best: BestEpoch, validation: Validation
    ) -> Trained:
        """The best epoch if one was kept, else the last one, and the start if that blew up."""
        weights = {
            key: start[key] if role_of(key) == "frozen" else np.asarray(value)
            for key, value in zip(self._model.variables, best.values or last, strict=False)
        }
        if not _usable(weights, start):
            loss = self._loss(self._place(self._arrays(start)), validation)
            return Trained(dict(start), loss if len(validation.records) else None, diverged=True)
        if not len(validation.records):
            return Trained(weights, None)
        return Trained(weights, best.loss if best.values else self._loss(last, validation))

    def _loss(self, values: list[Tensor], validation: Validation) -> float:
        weights, (records, offset) = values[: len(self._model.variables)], validation
        return scores.loss(self.schema, self._predict(weights, records.x), records.y, offset)

    def _fill(self, offset: Array | None) -> Array:
        """The graph always takes an offset."""
        return blank((len(self.schema.classes) or 1,)) if offset is None else offset

    def _predict(self, weights: list[Tensor], x: Array) -> Array:
        x = self._checked(x)
        if not len(x):
            classes = len(self.schema.classes)
            return np.empty((0, classes) if classes else 0, np.float32)
        return np.asarray(self._compiled_forward()(weights, x))

    def _checked(self, x: Array) -> Array:
        if x.shape[1:] != self.schema.shape:
            raise BadInput(f"the records have the shape {x.shape[1:]}, not {self.schema.shape}")
        return np.asarray(x, self.schema.dtype)

    def _arrays(self, weights: Weights) -> Iterator[Array]:
        """In the model's order, and one at a time, since large weights are streamed."""
        shapes = {key: tuple(variable.shape) for key, variable in self._model.variables.items()}
        if {key: form.shape for key, form in forms_of(weights).items()} != shapes:
            raise BadInput("the weights do not belong to this model")
        return (weights[key] for key in shapes)

    def _place(self, arrays: Iterable[Array]) -> list[Tensor]:
        """Copy the weights, and the seeds if they follow, to the device."""
        pairs = zip(arrays, self._model.stateful, strict=False)
        return [self._compiler.place(array, variable.dtype) for array, variable in pairs]

    def _place_records(self, records: Records) -> Tree:
        x = self._compiler.place(self._checked(records.x), self.schema.dtype)
        return x, self._compiler.place(records.y, self._label_dtype)

    def _zeros(self, shape: tuple[int, ...]) -> Tensor:
        return self._compiler.place(np.zeros(shape, np.float32), "float32")

    def _compiled_epoch(self) -> Epoch:
        with self._tracing:
            if self._epoch is None:
                precision, size = self._training.precision, self._training.batch_size
                model = self._model
                if precision != "float32":
                    model = Model(model.blueprint, precision)
                values = [blank(variable.shape, variable.dtype) for variable in model.stateful]
                x = blank((size, *self.schema.shape), self.schema.dtype)
                batch = x, blank((size,), self._label_dtype), blank((size,))
                first = first_state(model, self._training, values, self._fill(None), blank)
                example = *first, batch
                self._epoch = self._trace_epoch(partial(take_step, model, self._training), example)
            return self._epoch

    def _trace_epoch(self, step: Step, example: Tree) -> Epoch:
        return self._compiler.compile_epoch(step, example, self._model.convolves)

    def _compiled_forward(self) -> Forward:
        # Checked before the lock, so that predictions go on while an epoch is being traced.
        if self._forward is None:
            with self._tracing:
                self._forward = self._forward or self._trace_forward()
        return self._forward

    def _trace_forward(self) -> Forward:
        model = self._model
        seeds = [blank(seed.shape, seed.dtype) for seed in model.seeds]

        def forward(weights: list[Tensor], x: Tensor) -> Tensor:
            return model.answers(model.call([*weights, *seeds], x, training=False)[0])

        weights = [blank(variable.shape, variable.dtype) for variable in model.variables.values()]
        x = blank((1, *self.schema.shape), self.schema.dtype)
        rows = max(1, _CACHED_VALUES // architecture.activations(model.core))
        return self._compiler.compile_forward(forward, (weights, x), rows)


def _usable(weights: Weights, start: Weights) -> bool:
    """Whether the update is finite, and small enough to be declared."""
    try:
        return max(update_norms(weights, start)) < 2**63
    except BadInput:
        return False
