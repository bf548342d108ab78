"""Ways to combine the winners' weights into a track's next model.

A method is one file and one line of `METHODS`. Like clipping, each works in float64 in a fixed
order, without BLAS, and rounds once.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pocl_learning.errors import BadInput
from pocl_learning.methods import (
    fedadagrad,
    fedadam,
    fedavg,
    fedavgm,
    fedyogi,
    median,
    multi_krum,
    nesterov,
    trimmed_mean,
)
from pocl_learning.methods.fedavg import Combined
from pocl_learning.weights.tensors import Weights

_ADAPTIVE: dict[str, Any] = {"learning_rate": 0.01, "momentum": 0.5, "decay": 0.99, "tau": 0.001}

METHODS: dict[str, partial[Combined]] = {
    "nesterov": partial(nesterov.combine, momentum=0.8),
    "fedavg": partial(fedavg.combine),
    "fedavgm": partial(fedavgm.combine, learning_rate=1.0, momentum=0.5),
    "fedadam": partial(fedadam.combine, **_ADAPTIVE),
    "fedyogi": partial(fedyogi.combine, **_ADAPTIVE),
    "fedadagrad": partial(fedadagrad.combine, learning_rate=0.02, momentum=0.0, tau=0.001),
    "median": partial(median.combine),
    "trimmed-mean": partial(trimmed_mean.combine, trim=0.2),
    "multi-krum": partial(multi_krum.combine, faulty=1),
}
"""Each method, with the options that it takes and their defaults."""

_UNSTATED = {"fedadam": {"momentum": 0.9}, "fedyogi": {"momentum": 0.9}}
"""What a stored task means by an option that it leaves out, where the default has since changed.

Audits run such tasks for ever, so whoever changes a default adds the old one here.
"""

_Share = Annotated[float, Meta(ge=0, lt=1)]


class Method(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A method's name, and those of its options that differ from its defaults."""

    name: str = "fedavg"
    learning_rate: Annotated[float, Meta(gt=0, le=100)] | None = None
    momentum: _Share | None = None
    decay: _Share | None = None
    tau: Annotated[float, Meta(ge=1e-12, le=100)] | None = None
    trim: Annotated[float, Meta(ge=0, lt=0.5)] | None = None
    faulty: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise BadInput(f"there is no method {self.name!r}; choose from {', '.join(METHODS)}")
        known = METHODS[self.name].keywords
        if strays := self.options().keys() - known.keys():
            takes = ", ".join(known) or "none"
            raise BadInput(f"{self.name} has no option {min(strays)!r}; it takes {takes}")

    def options(self) -> dict[str, float]:
        fields = msgspec.structs.asdict(self)
        return {key: value for key, value in fields.items() if key != "name" and value is not None}

    def as_stored(self) -> dict[str, Any]:
        """With every option stated."""
        return {"name": self.name, **METHODS[self.name].keywords, **self.options()}


def read_stored(stored: Mapping[str, Any], default: str) -> Method:
    """A task's method, which is `default` unless it names one."""
    name = stored.get("name", default)
    return msgspec.convert({"name": name, **_UNSTATED.get(name, {}), **stored}, Method)


def combine(
    method: Method, before: Weights, state: Weights | None, winners: Iterable[Weights]
) -> Combined:
    """The next model, and the state to pass to the lineage's next step.

    `winners` is read once and holds at least one checked model. No argument is changed.
    """
    run: Callable[..., Combined] = METHODS[method.name]
    return run(before, state, winners, **method.options())
