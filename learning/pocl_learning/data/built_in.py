"""Public data sets that a task names instead of shipping."""

import importlib.util
from pathlib import Path

import msgspec
import numpy as np

from pocl_learning import backend
from pocl_learning.data.arrays import Part, Parts, array_dataset
from pocl_learning.data.dataset import Dataset
from pocl_learning.data.reading import Reading
from pocl_learning.errors import BadInput

BUILT_IN = ("digits", "mnist", "fashion-mnist", "cifar10")

_CLASS_NAMES = {
    "fashion-mnist": "t-shirt,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot",
    "cifar10": "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck",
}


def load_built_in(name: str, reading: Reading, seed: int) -> Dataset:
    if name == "digits":
        return array_dataset(_digits(), reading, seed, brightest=16)
    dataset = array_dataset(_from_keras(name), reading, seed)
    if name not in _CLASS_NAMES or dataset.schema.classes != tuple("0123456789"):
        return dataset
    classes = tuple(_CLASS_NAMES[name].split(","))
    return dataset._replace(schema=msgspec.structs.replace(dataset.schema, classes=classes))


def _digits() -> Parts:
    # Importing scikit-learn takes a second, and finding its copy of the file does not import it.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise BadInput("digits: this data set comes with scikit-learn; install that")
    file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    rows = np.loadtxt(file, delimiter=",", dtype=np.uint8)
    return Parts(Part("digits", rows[:, :-1].reshape(-1, 8, 8), rows[:, -1]))


def _from_keras(name: str) -> Parts:
    keras = backend.keras()
    try:
        train, test = getattr(keras.datasets, name.replace("-", "_")).load_data()
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise BadInput(
            f"{name}: Keras could not fetch it ({error}); connect to the internet once,"
            " or give the path of a copy as `source`"
        ) from error
    return Parts(Part(name, *train), Part(name, *test))
