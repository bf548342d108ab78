"""The TensorFlow back end."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from pocl_learning import backend
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput
from pocl_learning.keras.backends import fused_batch_norm
from pocl_learning.keras.backends.interface import Epoch, Forward, Loss, Step, Tensor, Tree

_ON_GPU = not backend.load().is_on_cpu()
# It runs a graph on the calling thread, so miners on different threads never queue for a pool.
_EXECUTOR = "" if _ON_GPU else "SINGLE_THREADED_EXECUTOR"
# A long forward pass uses every core. Its pieces are the same however many there are.
_cores = ThreadPoolExecutor(os.cpu_count())


def place(array: Array, dtype: str) -> Tensor:
    return tf.constant(np.asarray(array, dtype))


def gradient(loss: Loss, at: list[Tensor]) -> tuple[list[Tensor], Tree]:
    with tf.GradientTape() as tape:
        tape.watch(at)
        value, rest = loss(at)
    gradients = tape.gradient(value, at, unconnected_gradients="zero")
    # An embedding's gradient comes as slices.
    return [tf.convert_to_tensor(gradient) for gradient in gradients], rest


def compile_epoch(step: Step, example: Tree, convolves: bool) -> Epoch:
    state, constants, (x, y, share) = tf.nest.map_structure(_spec, example)
    data = _any_count(x), _any_count(y)
    row = tf.TensorSpec(share.shape, "int32")

    def advance(state: Tree, constants: Tree, data: Tree, row: Tensor, share: Tensor) -> Tree:
        after = step(state, constants, (*(tf.gather(part, row) for part in data), share))
        return tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), after, state)

    if convolves and not _ON_GPU:
        # TensorFlow leaves oneDNN's convolutions out of a loop's body, which costs far more than
        # a call for each batch does.
        traced = _trace(advance, state, constants, data, row, share)

        def by_batch(state: Tree, constants: Tree, data: Tree, order: Array, shares: Array) -> Tree:
            for batch in zip(order, shares, strict=True):
                state = traced(state, constants, data, *batch)
            return state

        return by_batch

    def epoch(state: Tree, constants: Tree, data: Tree, order: Tensor, shares: Tensor) -> Tree:
        return tf.while_loop(
            lambda at, _: at < tf.shape(order)[0],
            lambda at, state: (at + 1, advance(state, constants, data, order[at], shares[at])),
            (0, state),
            parallel_iterations=1,
        )[1]

    plan = [tf.TensorSpec((None, *part.shape), part.dtype) for part in (row, share)]
    return _trace(epoch, state, constants, data, *plan)


def compile_forward(forward: Forward, example: Tree, rows: int) -> Forward:
    weights, x = tf.nest.map_structure(_spec, example)
    traced = _trace(forward, weights, _any_count(x))
    rows = max(rows, 512) if _ON_GPU else rows

    def run(weights: list[Tensor], x: Array) -> Array:
        pieces = [x[at : at + rows] for at in range(0, len(x), rows)]
        spread = map if _ON_GPU or len(pieces) == 1 else _cores.map
        return np.concatenate(list(spread(partial(traced, weights), pieces)))

    return run


def without_allocating(build: Callable[[], None]) -> None:
    tf.function(build, autograph=False).get_concrete_function()


def tune(layer: Any) -> None:
    if not _ON_GPU:
        fused_batch_norm.tune(layer)


def _trace(function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
    def flat(*tensors: Tensor) -> Tree:
        return function(*tf.nest.pack_sequence_as(specs, tensors))

    with tf.experimental.function_executor_type(_EXECUTOR):
        traced = tf.function(flat, autograph=False).get_concrete_function(*tf.nest.flatten(specs))
    # That executor can deadlock on a nested call: it holds the thread that the call waits for.
    executor = "" if _has_nested_call(traced.graph.as_graph_def()) else _EXECUTOR

    def run(*arguments: Tree) -> Tree:
        tensors = [
            tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf
            for leaf in tf.nest.flatten(arguments)
        ]
        try:
            with tf.experimental.function_executor_type(executor):
                # The public call spends longer on matching its arguments than a small model takes.
                return traced._call_flat(tensors, traced.captured_inputs)
        except tf.errors.InvalidArgumentError as error:
            # Such as an id that is beyond an embedding.
            cause = error.message.strip().splitlines()[-2:][0].strip()
            raise BadInput(f"the records do not fit the model: {cause:.200}") from error

    return run


def _has_nested_call(graph: Any) -> bool:
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return any(node.op.endswith("PartitionedCall") for body in bodies for node in body)


def _spec(array: Array) -> Any:
    return tf.TensorSpec(array.shape, array.dtype)


def _any_count(spec: Any) -> Any:
    return tf.TensorSpec((None, *spec.shape[1:]), spec.dtype)
