"""How an experiment's miners behave. `docs/threat-model.md` says what each behaviour gains."""

from collections.abc import Callable
from typing import TypeVar

from pocl.behaviours.bloc import BlindBloc, Bloc, LineBloc
from pocl.behaviours.copier import Copier
from pocl.behaviours.free_rider import FreeRider, OldSteps
from pocl.behaviours.inflate import Inflate
from pocl.behaviours.knn import Knn
from pocl.behaviours.label_flip import LabelFlip
from pocl.behaviours.noise import Noise
from pocl.behaviours.pad import Pad
from pocl.behaviours.rescale import Rescale
from pocl.behaviours.reverse import Reverse
from pocl.behaviours.silent import Silent
from pocl.behaviours.tenth import Tenth
from pocl.documents import suggest
from pocl_learning.errors import BadInput
from pocl_miner.miner import Miner

M = TypeVar("M", bound=Miner)

BEHAVIOURS: dict[str, type[Miner]] = {
    "honest": Miner,
    "knn": Knn,
    "noise": Noise,
    "copier": Copier,
    "inflate": Inflate,
    "rescale": Rescale,
    "pad": Pad,
    "free-rider": FreeRider,
    "old-steps": OldSteps,
    "reverse": Reverse,
    "tenth": Tenth,
    "label-flip": LabelFlip,
    "bloc": Bloc,
    "line-bloc": LineBloc,
    "blind-bloc": BlindBloc,
    "silent": Silent,
}


def behaviour(name: str) -> Callable[[type[M]], type[M]]:
    """Make a subclass of `Miner` available to experiments as `behaviour: NAME`."""

    def register(kind: type[M]) -> type[M]:
        if not (isinstance(kind, type) and issubclass(kind, Miner)):
            raise BadInput(f"the behaviour {name} must be a subclass of pocl_miner.miner.Miner")
        BEHAVIOURS[name] = kind
        return kind

    return register


def find_behaviour(name: str) -> type[Miner]:
    if name not in BEHAVIOURS:
        raise BadInput(f"there is no behaviour {name}; {suggest(name, BEHAVIOURS)}")
    return BEHAVIOURS[name]
