"""What each back end's module provides."""

from collections.abc import Callable
from typing import Any, Protocol

from pocl_learning.data.records import Array

Tensor = Any
Tree = Any
"""Tensors in nested lists and tuples."""
Step = Callable[[Tree, Tree, Tree], Tree]
"""(state, constants, batch) -> state."""
Epoch = Callable[[Tree, Tree, Tree, Array, Array], Tree]
"""(state, constants, (x, y), order, shares) -> state. A row of `order` names a batch's records, and
the same row of `shares` weighs them."""
Forward = Callable[[list[Tensor], Tensor], Tensor]
"""(weights, x) -> predictions."""
Loss = Callable[[list[Tensor]], tuple[Tensor, Tree]]
"""Trained tensors -> (the loss, anything else that was computed on the way)."""


class Compiler(Protocol):
    def place(self, array: Array, dtype: str) -> Tensor:
        """Copy an array to the device."""

    def gradient(self, loss: Loss, at: list[Tensor]) -> tuple[list[Tensor], Tree]:
        """The gradient of the function's first result, and its second result."""

    def compile_epoch(self, step: Step, example: Tree, convolves: bool) -> Epoch:
        """Trace the step once, on arguments shaped like `example`, for any number of records."""

    def compile_forward(self, forward: Forward, example: Tree, rows: int) -> Forward:
        """Trace once, for any number of records. About `rows` of them fit a core's cache."""

    def without_allocating(self, build: Callable[[], None]) -> None:
        """Call a function so that the tensors it makes have shapes but no memory."""

    def tune(self, layer: Any) -> None:
        """Give the layer a faster form of the same arithmetic, if there is one."""
