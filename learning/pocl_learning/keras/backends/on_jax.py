"""The JAX back end. It compiles for fixed shapes, so records go in pieces of one size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pocl_learning import backend
from pocl_learning.data.records import Array
from pocl_learning.keras.backends.interface import Epoch, Forward, Loss, Step, Tensor, Tree

_ON_CPU = backend.load().is_on_cpu()
_PIECE_STEPS = 512
_PIECE_BYTES = 64 << 20


def place(array: Array, dtype: str) -> Tensor:
    return jax.device_put(np.asarray(array, dtype))


def gradient(loss: Loss, at: list[Tensor]) -> tuple[list[Tensor], Tree]:
    gradients, rest = jax.grad(loss, has_aux=True)(at)
    return gradients, rest


def compile_epoch(step: Step, example: Tree, convolves: bool) -> Epoch:
    state, constants, batch = example
    length = max(1, min(_PIECE_STEPS, _PIECE_BYTES // batch[0].nbytes))
    if _ON_CPU:
        length = 1  # XLA runs the body of a loop many times slower there

    def piece(state: Tree, constants: Tree, batches: Tree, steps: Tensor) -> Tree:
        def advance(at: Tensor, state: Tree) -> Tree:
            return step(state, constants, jax.tree.map(lambda part: part[at], batches))

        return advance(0, state) if length == 1 else jax.lax.fori_loop(0, steps, advance, state)

    models = _shapes((state, constants))
    compiled = jax.jit(piece).lower(*models, _shapes(batch, length), np.int32(0)).compile()

    def epoch(state: Tree, constants: Tree, data: Tree, order: Array, shares: Array) -> Tree:
        for at in range(0, len(order), length):
            batches = (*_gather(data, _pad(order[at:], length)), _pad(shares[at:], length))
            state = compiled(state, constants, batches, np.int32(min(length, len(order) - at)))
        return state

    return epoch


def compile_forward(forward: Forward, example: Tree, rows: int) -> Forward:
    weights, x = example
    rows = min(rows, 64) if _ON_CPU else min(16 * rows, 512)
    # A GPU's default, TensorFloat-32, is coarser than the aggregator's second run tolerates.
    with jax.default_matmul_precision("float32"):
        compiled = jax.jit(forward).lower(_shapes(weights), _shapes(x[0], rows)).compile()

    def run(weights: list[Tensor], x: Array) -> Array:
        pieces = [compiled(weights, _pad(x[at:], rows)) for at in range(0, len(x), rows)]
        return np.concatenate(jax.device_get(pieces))[: len(x)]

    return run


def without_allocating(build: Callable[[], None]) -> None:
    jax.eval_shape(build)


def tune(layer: Any) -> None:
    if type(layer).__name__ != "MaxPooling2D":
        return
    form = layer.strides, layer.padding, layer.data_format
    if form == (layer.pool_size, "valid", "channels_last"):
        layer.call = partial(_pool, *layer.pool_size)


def _pool(high: int, wide: int, x: Tensor) -> Tensor:
    """Max pooling whose gradient needs no scatter, which is slow when it must be deterministic."""
    count, height, width, channels = x.shape
    down, across = height // high, width // wide
    whole = x[:, : down * high, : across * wide]
    return whole.reshape(count, down, high, across, wide, channels).max(axis=(2, 4))


def _take(data: Tree, order: Tensor) -> Tree:
    return [jnp.take(part, order, axis=0, mode="clip") for part in data]


_gather = jax.jit(_take)
"""The only program that depends on the number of records. It compiles in milliseconds."""


def _shapes(arrays: Tree, *leading: int) -> Tree:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((*leading, *a.shape), a.dtype), arrays)


def _pad(array: Array, length: int) -> Array:
    """The first `length` rows, with rows of zeros where there are too few."""
    if len(array) >= length:
        return array[:length]
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
