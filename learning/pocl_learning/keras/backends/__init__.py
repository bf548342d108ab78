"""The few calls that differ between Keras's back ends."""

import importlib
from typing import cast

from pocl_learning import backend
from pocl_learning.keras.backends.interface import Compiler


def compiler() -> Compiler:
    """The module, `on_tensorflow` or `on_jax`, for the back end that Keras runs on."""
    return cast(Compiler, importlib.import_module(f"{__name__}.on_{backend.load().name}"))
