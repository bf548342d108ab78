"""The blueprint of a Keras model."""

from typing import Any, Literal

from pocl_learning.blueprint import Blueprint
from pocl_learning.errors import BadInput
from pocl_learning.keras import allowed


class KerasBlueprint(Blueprint, frozen=True, kw_only=True):
    architecture: dict[str, Any]
    """A Keras configuration of allowed parts."""
    raw_inputs: bool = False
    """The architecture scales or embeds its inputs itself."""
    outputs: Literal["logits", "probabilities", "scaled", "raw"]
    """What the architecture puts out: the first two for classes, the others for a target."""

    def __post_init__(self) -> None:
        allowed.check_architecture(self.architecture)
        if bool(self.schema.classes) != (self.outputs in ("logits", "probabilities")):
            raise BadInput(f"the outputs cannot be {self.outputs} for this data")
