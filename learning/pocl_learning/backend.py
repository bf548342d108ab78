"""Importing Keras, with its back end set up so that results repeat bit for bit.

TensorFlow and JAX read their settings as they are imported, so `load` must be the only way in.
"""

import gc
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from pocl_learning.errors import BadInput

_UNUSED = {
    "tensorflow": ("jax", "pandas", "scipy", "sklearn", "matplotlib"),
    "jax": ("tensorflow", "pandas", "sklearn", "matplotlib"),
}
"""What Keras imports if it can, for features that pocl does not use. Hiding it saves about a
quarter of a short run."""

_loading = threading.Lock()


class Backend(NamedTuple):
    name: str
    device: str

    def is_on_cpu(self) -> bool:
        return self.device == "cpu"


def load() -> Backend:
    """Import Keras, quietly and once. Call this before `import keras`."""
    with _loading:
        return _load()


def keras() -> Any:
    """The `keras` module."""
    load()
    import keras

    return keras


@cache
def _load() -> Backend:
    if "keras" in sys.modules:
        name = import_module("keras").backend.backend()
    else:
        name = os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if name not in _UNUSED:
        raise BadInput(f"KERAS_BACKEND is {name}; set it to tensorflow or jax")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _hidden(_UNUSED[name]), _no_collection():
        device = _set_up_jax() if name == "jax" else _set_up_tensorflow()
        import_module("keras")
    return Backend(name, device)


def _set_up_tensorflow() -> str:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import tensorflow as tf

    try:
        # An operation that is split over threads adds in an order that depends on their number.
        tf.config.threading.set_intra_op_parallelism_threads(1)
    except RuntimeError:
        warnings.warn(
            "TensorFlow ran before pocl could set it to one thread an operation, so results will "
            "depend on the number of cores. Call pocl_learning.backend.load() before using Keras.",
            stacklevel=1,
        )
    if not tf.config.list_physical_devices("GPU"):
        return "cpu"
    tf.config.experimental.enable_op_determinism()
    # TensorFloat-32 is coarser than the aggregator's second run tolerates.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    return "gpu"


def _set_up_jax() -> str:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not find_spec("jax_plugins") or os.environ.get("JAX_PLATFORMS") == "cpu":
        # On the CPU, XLA splits sums by the size of its pool, which would follow the number of
        # cores. A GPU's plugin reads the same variable, and keeps its threads.
        os.environ.setdefault("PJRT_NPROC", "1")
    # The user's own flags come last, and so win.
    os.environ["XLA_FLAGS"] = (
        "--xla_gpu_deterministic_ops=true --xla_cpu_multi_thread_eigen=false "
        + os.environ.get("XLA_FLAGS", "")
    )
    import jax

    return str(jax.default_backend())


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
    """The import makes a million objects and frees almost none.

    Collecting meanwhile would take a tenth of a short run.
    """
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
