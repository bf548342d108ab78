"""Loading Keras, and the few calls that differ between its back ends."""

import gc
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol, cast

from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

Tensor = Any
Tree = Any
"""Tensors in nested lists and tuples."""
Step = Callable[[Tree, Tree, Tree], Tree]
"""(state, constants, batch) -> state."""
Epoch = Callable[[Tree, Tree, Tree, Array, Array], Tree]
"""(state, constants, (x, y), order, shares) -> state. A row of `order` names a batch's records, and
the same row of `shares` weighs them."""

_UNUSED = {
    "tensorflow": ("jax", "pandas", "scipy", "sklearn", "matplotlib"),
    "jax": ("tensorflow", "pandas", "sklearn", "matplotlib"),
}
"""What Keras imports if it can, for features that pocl does not use. It doubles the start-up."""

_loading = threading.Lock()


class Backend(Protocol):
    def is_on_cpu(self) -> bool: ...

    def stacks(self, convolves: bool) -> bool:
        """Whether an epoch can run, and gains from running, on states stacked on a first axis."""

    def place(self, array: Array, dtype: str) -> Tensor:
        """Copy an array to the device."""

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        """In float32, on the device."""

    def fetch(self, tensors: list[Tensor]) -> list[Array]:
        """Bring tensors back from the device."""

    def unstack(self, tensors: list[Tensor], at: int) -> list[Tensor]:
        """One place along each tensor's first axis."""

    def gradient(
        self, loss: Callable[[list[Tensor]], tuple[Tensor, Tree]], at: list[Tensor]
    ) -> tuple[list[Tensor], Tree]:
        """The gradient of the function's first result, and its second result."""

    def compile_epoch(self, step: Step, example: Tree, stack: int, convolves: bool) -> Epoch:
        """Trace the step once, on arguments shaped like `example`, for any number of records."""

    def compile_forward(
        self, forward: Callable[[list[Tensor], Tensor], Tensor], example: Tree, rows: int
    ) -> Callable[[list[Tensor], Array], Array]:
        """Trace once, for any number of records. About `rows` of them fit a core's cache."""

    def without_allocating(self, build: Callable[[], None]) -> None:
        """Call a function so that the tensors it makes have shapes but no memory."""

    def tune(self, layer: Any) -> None:
        """Give the layer a faster form of the same arithmetic, if there is one."""


def load() -> Backend:
    """Import Keras, quietly and once. Call this before `import keras`."""
    with _loading:
        return _load()


def keras() -> Any:
    load()
    return sys.modules["keras"]


@cache
def _load() -> Backend:
    if "keras" in sys.modules:
        name = importlib.import_module("keras").backend.backend()
    else:
        name = os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if name not in _UNUSED:
        raise BadInput(f"KERAS_BACKEND is {name}; set it to tensorflow or jax")
    # Each back end's module sets the environment that its library reads when it is imported.
    with _hidden(_UNUSED[name]), _no_collection():
        module = importlib.import_module(f"{__name__}.on_{name}")
        importlib.import_module("keras")
    return cast(Backend, module)


@contextmanager
def _hidden(packages: Sequence[str]) -> Iterator[None]:
    """Make packages look absent to this thread, while other threads may go on importing them."""
    thread = threading.get_ident()

    class Finder:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if threading.get_ident() == thread and name.partition(".")[0] in packages:
                raise ModuleNotFoundError(name, name=name)

    finder = Finder()
    # New lists, since another thread may be walking the old one.
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]


@contextmanager
def _no_collection() -> Iterator[None]:
    """The import makes a million objects and frees almost none."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This makes them all old, where ageing would scan each of them twice.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
