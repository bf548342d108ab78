"""Training and predicting with one task's model."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from pocl_learning import backend, scores
from pocl_learning.backend import Epoch, Tensor, Tree
from pocl_learning.data.records import Array, Records
from pocl_learning.errors import BadInput
from pocl_learning.keras import architecture
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.model import Model
from pocl_learning.keras.optimizers import OPTIMIZERS
from pocl_learning.keras.step import State, take_step, trained_positions
from pocl_learning.trainer import Trained, Trainer
from pocl_learning.training import Training
from pocl_learning.weights.clipping import update_norms
from pocl_learning.weights.tensors import Weights, blank, forms_of, role_of

_CACHED_VALUES = 1 << 23
"""Records are predicted in pieces whose activations add up to about this."""


@dataclass
class _Best:
    """One model's best epoch so far."""

    values: list[Tensor] | None = None
    loss: float = math.inf
    epochs_since: int = 0


class KerasTrainer(Trainer):
    """Any number of threads may share one. Each graph is traced once, on its first use."""

    def __init__(self, blueprint: KerasBlueprint, training: Training) -> None:
        self._blueprint, self._training, self.schema = blueprint, training, blueprint.schema
        self._backend = backend.load()
        self._model = Model(blueprint)
        self._variables = self._model.variables
        self._trained = trained_positions(self._model)
        self._stack = training.stack if self._backend.stacks(self._model.convolves) else 1
        self._label_dtype = "int32" if self.schema.classes else "float32"
        self._tracing = threading.Lock()
        self._places_agree = False
        self._epoch: Epoch | None = None
        self._forward: Callable[[list[Tensor], Array], Array] | None = None

    def train(
        self, starts: Sequence[Weights], train: Records, validation: Records, seed: int
    ) -> list[Trained]:
        """Train from each start with a fresh optimiser. No result depends on another start."""
        place = self._backend.place
        x = self._checked(train.x)
        data = place(x, self.schema.dtype), place(train.y, self._label_dtype)
        if self._stack > 1 and not self._places_agree and starts and len(train):
            self._compare_places(starts[0], data)
        return [
            trained
            for at in range(0, len(starts), self._stack)
            for trained in self._train_stack(starts[at : at + self._stack], data, validation, seed)
        ]

    def predict(self, weights: Weights, x: Array) -> Array:
        """Probabilities (records, classes), or targets (records,) in their own units."""
        return self._predict(self._place(self._arrays(weights)), x)

    def _train_stack(
        self, starts: Sequence[Weights], data: Tree, validation: Records, seed: int
    ) -> Iterator[Trained]:
        random = np.random.default_rng(seed % 2**64)
        state, anchors = self._begin(starts, random)
        patience = self._training.patience if len(validation) else None
        bests = [_Best() for _ in starts]
        count = data[1].shape[0]
        for _ in range(self._training.epochs if count else 0):
            state = self._compiled_epoch()(state, anchors, data, *self._shuffle(count, random))
            if patience:
                for at, best in enumerate(bests):
                    if best.epochs_since < patience:
                        self._review(best, self._unstack(state.values, at), validation)
                if all(best.epochs_since >= patience for best in bests):
                    break
        if len(starts) > 1 and not all(
            np.isfinite(value).all() for value in self._backend.fetch(state.values)
        ):
            # A GPU multiplies one model's values by zeros to keep them from the next model, and
            # that lets NaN through. So one diverged track may have spoilt the others.
            for start in starts:
                yield from self._train_stack([start], data, validation, seed)
            return
        for at, (start, best) in enumerate(zip(starts, bests, strict=True)):
            yield self._result(
                start, best, best.values or self._unstack(state.values, at), validation
            )

    def _begin(
        self, starts: Sequence[Weights], random: np.random.Generator
    ) -> tuple[State, list[Tensor]]:
        seeds = [random.integers(2**30, size=2) for _ in self._model.seeds]
        if self._stack == 1:
            values = self._place(chain(self._arrays(starts[0]), seeds))
            return self._fresh(values, self._backend.zeros)
        rows = [[*self._arrays(start), *seeds] for start in starts]
        rows += rows[:1] * (self._stack - len(rows))
        values = self._place([np.stack(column) for column in zip(*rows, strict=True)])
        return self._fresh(values, self._backend.zeros, self._stack)

    def _compare_places(self, start: Weights, data: Tree) -> None:
        """Make sure that this device's kernels round alike in every place of the stack."""
        random = np.random.default_rng(0)
        order, shares = self._shuffle(data[1].shape[0], random)
        state = self._compiled_epoch()(*self._begin([start], random), data, order[:4], shares[:4])
        for value in self._backend.fetch(state.values):
            if not all(np.array_equal(value[0], other, equal_nan=True) for other in value):
                raise BadInput(
                    "on this device a track's result would depend on its place in the stack; "
                    "set stack to 1"
                )
        self._places_agree = True

    def _fresh(
        self, values: list[Tensor], zeros: Callable[[tuple[int, ...]], Tensor], stack: int = 1
    ) -> tuple[State, list[Tensor]]:
        trained = [values[at] for at in self._trained]
        count = OPTIMIZERS[self._training.optimizer].moments
        moments = [[zeros(tuple(value.shape))] * count for value in trained]
        state = State(values, moments, zeros(() if stack == 1 else (stack,)))
        return state, trained if self._training.proximal else []

    def _shuffle(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Each batch's records, and each one's share of its batch's loss.

        The last batch is filled up with records whose share is 0. So all batches have one shape,
        and batch norm never takes its statistics from a lone record.
        """
        size = self._training.batch_size
        shape = math.ceil(count / size), size
        order = np.resize(random.permutation(count).astype(np.int32), shape)
        real = (np.arange(order.size) < count).reshape(shape)
        return order, (real / real.sum(axis=1, keepdims=True)).astype(np.float32)

    def _review(self, best: _Best, values: list[Tensor], validation: Records) -> None:
        loss = self._loss(values, validation)
        best.epochs_since += 1
        if loss < best.loss:
            best.values, best.loss, best.epochs_since = values, loss, 0

    def _result(
        self, start: Weights, best: _Best, values: list[Tensor], validation: Records
    ) -> Trained:
        weights = {
            key: start[key] if role_of(key) == "frozen" else array
            for key, array in zip(self._variables, self._backend.fetch(values), strict=True)
        }
        diverged = not _usable(weights, start)
        if diverged:
            weights, values, best = dict(start), self._place(self._arrays(start)), _Best()
        if not len(validation):
            return Trained(weights, None, diverged)
        return Trained(
            weights, best.loss if best.values else self._loss(values, validation), diverged
        )

    def _loss(self, values: list[Tensor], records: Records) -> float:
        return scores.loss(self.schema, self._predict(values, records.x), records.y)

    def _predict(self, values: list[Tensor], x: Array) -> Array:
        x = self._checked(x)
        if not len(x):
            classes = len(self.schema.classes)
            return np.empty((0, classes) if classes else 0, np.float32)
        return self._compiled_forward()(values, x)

    def _checked(self, x: Array) -> Array:
        if x.shape[1:] != self.schema.shape:
            raise BadInput(f"the records have the shape {x.shape[1:]}, not {self.schema.shape}")
        return np.asarray(x, self.schema.dtype)

    def _arrays(self, weights: Weights) -> Iterator[Array]:
        forms = forms_of(weights)
        if len(forms) != len(self._variables) or any(
            key not in forms or forms[key].shape != tuple(variable.shape)
            for key, variable in self._variables.items()
        ):
            raise BadInput("the weights do not belong to this model")
        return (weights[key] for key in self._variables)

    def _place(self, arrays: Iterable[Array]) -> list[Tensor]:
        variables = [*self._variables.values(), *self._model.seeds]
        pairs = zip(arrays, variables, strict=False)
        return [self._backend.place(array, variable.dtype) for array, variable in pairs]

    def _unstack(self, values: list[Tensor], at: int) -> list[Tensor]:
        weights = values[: len(self._variables)]
        return weights if self._stack == 1 else self._backend.unstack(weights, at)

    def _compiled_epoch(self) -> Epoch:
        with self._tracing:
            if self._epoch is None:
                precision, size = self._training.precision, self._training.batch_size
                model = self._model if precision == "float32" else Model(self._blueprint, precision)
                values = [
                    blank(v.shape, v.dtype) for v in (*model.variables.values(), *model.seeds)
                ]
                x = blank((size, *self.schema.shape), self.schema.dtype)
                batch = x, blank((size,), self._label_dtype), blank((size,))
                self._epoch = self._backend.compile_epoch(
                    partial(take_step, model, self._training),
                    (*self._fresh(values, blank), batch),
                    self._stack,
                    model.convolves,
                )
            return self._epoch

    def _compiled_forward(self) -> Callable[[list[Tensor], Array], Array]:
        if self._forward is None:
            with self._tracing:
                self._forward = self._forward or self._trace_forward()
        return self._forward

    def _trace_forward(self) -> Callable[[list[Tensor], Array], Array]:
        model = self._model
        seeds = [blank(seed.shape, seed.dtype) for seed in model.seeds]

        def forward(values: list[Tensor], x: Tensor) -> Tensor:
            return model.answers(model.call([*values, *seeds], x, training=False)[0])

        values = [blank(variable.shape, variable.dtype) for variable in self._variables.values()]
        x = blank((1, *self.schema.shape), self.schema.dtype)
        rows = max(1, _CACHED_VALUES // architecture.activations(model.core))
        return self._backend.compile_forward(forward, (values, x), rows)


def _usable(weights: Weights, start: Weights) -> bool:
    """Whether the update is finite, and small enough to be declared."""
    try:
        return max(update_norms(weights, start)) < 2**63
    except BadInput:
        return False
