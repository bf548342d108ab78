"""How an experiment's miners behave."""

from collections.abc import Callable

from pocl.documents import suggest
from pocl_learning.errors import BadInput
from pocl_miner.miner import Miner

_BEHAVIOURS: dict[str, type[Miner]] = {"honest": Miner}


def behaviour(name: str) -> Callable[[type[Miner]], type[Miner]]:
    """Make a subclass of `Miner` available to experiments as `behaviour: NAME`."""

    def register(kind: type[Miner]) -> type[Miner]:
        _BEHAVIOURS[name] = kind
        return kind

    return register


def find_behaviour(name: str) -> type[Miner]:
    if name not in _BEHAVIOURS:
        raise BadInput(f"there is no behaviour {name}; {suggest(name, _BEHAVIOURS)}")
    return _BEHAVIOURS[name]
