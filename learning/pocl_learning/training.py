"""The settings of a miner's local training."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from pocl_learning.errors import BadInput


class Training(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 1
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 32
    learning_rate: Annotated[float, Meta(gt=0, le=100)] = 0.001
    optimizer: Literal["adam", "rmsprop", "sgd", "momentum"] = "adam"
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    """The share of a miner's records that it holds out."""
    patience: Annotated[int, Meta(ge=1)] | None = None
    """Stop after this many epochs without a lower validation loss, and keep the best epoch."""
    proximal: Annotated[float, Meta(ge=0, le=1000)] = 0.0
    """FedProx's mu: the loss gains mu / 2 × the squared distance from the start."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of training's arithmetic. Weights and predictions are always float32."""
    stack: Annotated[int, Meta(ge=1, le=64)] = 1
    """How many of a miner's tracks JAX trains in one computation. Spare places are filled with
    copies, since a width that followed the number of tracks would change the last bits."""

    def __post_init__(self) -> None:
        if self.stack > 1 and self.precision != "bfloat16":
            raise BadInput(
                "stacked training does not repeat bit for bit in float32, which exclusions need; "
                "set precision to bfloat16, or stack to 1"
            )
