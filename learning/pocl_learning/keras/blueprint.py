"""All that a miner needs to build a task's model, apart from the weights."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from pocl_learning.data.schema import Schema
from pocl_learning.errors import BadInput
from pocl_learning.keras import allowed
from pocl_learning.weights.tensors import Weights

VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class Blueprint(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    architecture: dict[str, Any]
    """A Keras configuration of allowed parts."""
    schema: Schema
    raw_inputs: bool = False
    """The architecture scales or embeds its inputs itself."""
    outputs: Literal["logits", "probabilities", "scaled", "raw"]
    """What the architecture puts out: the first two for classes, the others for a target."""

    def __post_init__(self) -> None:
        allowed.check_architecture(self.architecture)
        if bool(self.schema.classes) != (self.outputs in ("logits", "probabilities")):
            raise BadInput(f"the outputs cannot be {self.outputs} for this data")

    def dump(self) -> bytes:
        return msgspec.json.encode(self, order="sorted")

    @staticmethod
    def load(data: bytes) -> "Blueprint":
        if len(data) > allowed.MAX_BYTES:
            raise BadInput(f"the blueprint is over {allowed.MAX_BYTES >> 20} MiB")
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
            if version > VERSION:
                raise BadInput(f"it has version {version}; upgrade pocl to read it")
            return msgspec.json.decode(data, type=Blueprint)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"the blueprint cannot be used: {error}") from error


def draft(model: str | Path, schema: Schema, seed: int) -> tuple[Blueprint, Weights]:
    """The blueprint and first weights of a built-in model, or of a .keras file."""
    # Both modules import this one.
    from pocl_learning.keras import built_in, keras_file

    if isinstance(model, str) and model in built_in.MODELS:
        return built_in.draft(model, schema, seed)
    if Path(model).suffix != ".keras":
        raise BadInput(
            f"there is no model {str(model)!r}; name one of {', '.join(built_in.MODELS)}, or a "
            'file made by model.save("name.keras")'
        )
    try:
        return keras_file.draft(Path(model), schema)
    except BadInput as error:
        raise BadInput(f"{model}: {error}") from error
