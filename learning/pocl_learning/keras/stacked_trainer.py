"""On JAX, training several of a miner's tracks in one computation, to keep a GPU busy."""

from collections.abc import Sequence

import jax
import numpy as np

from pocl_learning.data.records import Array, Records
from pocl_learning.errors import BadInput
from pocl_learning.keras.backends.interface import Epoch, Step, Tree
from pocl_learning.keras.step import Constants, State, first_state
from pocl_learning.keras.trainer import BestEpoch, KerasTrainer, Validation
from pocl_learning.trainer import Trained
from pocl_learning.weights.tensors import Weights, blank


class StackedTrainer(KerasTrainer):
    """Every tensor of the state has a first axis more, with one place for each start."""

    _places_agree = False

    def train(
        self,
        starts: Sequence[Weights],
        train: Records,
        validation: Records,
        seed: int,
        offset: Array | None = None,
    ) -> list[Trained]:
        data, width = self._place_records(train), self._training.stack
        if starts and len(train) and not self._places_agree:
            self._compare_places(starts[0], data)
        results, held_out = [], Validation(validation, offset)
        for at in range(0, len(starts), width):
            results += self._train_stack(starts[at : at + width], data, held_out, seed)
        return results

    def _train_stack(
        self, starts: Sequence[Weights], data: Tree, validation: Validation, seed: int
    ) -> list[Trained]:
        random = np.random.default_rng(seed % 2**64)
        state, constants = self._first_stack(starts, validation.offset, random)
        patience = self._training.patience if len(validation.records) else None
        bests = [BestEpoch() for _ in starts]
        for batches in self._epochs(data, random):
            state = self._compiled_epoch()(state, constants, data, *batches)
            if patience:
                for at, best in enumerate(bests):
                    if best.epochs_since < patience:
                        values = _unstack(state.values, at)
                        best.review(values, self._loss(values, validation))
                if all(best.epochs_since >= patience for best in bests):
                    break
        if len(starts) > 1 and not all(np.isfinite(value).all() for value in state.values):
            # A GPU multiplies one model's values by zeros to keep them from the next model, and
            # that lets NaN through. So one diverged track may have spoilt the others.
            return [self._train_stack([start], data, validation, seed)[0] for start in starts]
        return [
            self._result(start, _unstack(state.values, at), bests[at], validation)
            for at, start in enumerate(starts)
        ]

    def _first_stack(
        self, starts: Sequence[Weights], offset: Array | None, random: np.random.Generator
    ) -> tuple[State, Constants]:
        """Spare places hold copies of the first start."""
        seeds, width = self._draw_seeds(random), self._training.stack
        rows = [[*self._arrays(start), *seeds] for start in starts]
        rows += rows[:1] * (width - len(rows))
        values = self._place(np.stack(column) for column in zip(*rows, strict=True))
        offsets = self._compiler.place(np.stack([self._fill(offset)] * width), "float32")
        state, constants = first_state(self._model, self._training, values, offsets, self._zeros)
        return state._replace(steps=self._zeros((width,))), constants

    def _compare_places(self, start: Weights, data: Tree) -> None:
        """Make sure that this device's kernels round alike in every place of the stack."""
        random = np.random.default_rng(0)
        order, shares = next(self._epochs(data, random))
        stack = self._first_stack([start], None, random)
        state = self._compiled_epoch()(*stack, data, order[:4], shares[:4])
        for value in jax.device_get(state.values):
            if not all(np.array_equal(value[0], other, equal_nan=True) for other in value):
                raise BadInput(
                    "on this device a track's result would depend on its place in the stack; "
                    "set stack to 1"
                )
        self._places_agree = True

    def _trace_epoch(self, step: Step, example: Tree) -> Epoch:
        *one, batch = example
        stack = jax.tree.map(lambda a: blank((self._training.stack, *a.shape), a.dtype), one)
        return super()._trace_epoch(jax.vmap(step, in_axes=(0, 0, None)), (*stack, batch))


_unstack = jax.jit(lambda values, at: [value[at] for value in values])
"""One place of the stack, in one call to the device."""
