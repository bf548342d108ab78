"""NumPy's .npz: x and y, or x_train and y_train, with x_test and y_test if there are any."""

import zipfile
from pathlib import Path

import numpy as np

from pocl_learning.data.arrays import Part, Parts
from pocl_learning.data.limits import MAX_UNPACKED_BYTES, check_zip, reading_as
from pocl_learning.data.names import choices
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput


def read_npz(path: Path, reading: Reading, shape: tuple[int, ...] | None) -> Parts:
    with reading_as(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        check_zip(path, archive, MAX_UNPACKED_BYTES)
        members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}

        def array(name: str) -> Array:
            form = "plain numbers or text; pickled objects are never loaded"
            with reading_as(f"{path}, {name}", form), archive.open(members[name]) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        def part(suffix: str) -> Part | None:
            x, y = "x" + suffix, "y" + suffix
            if x not in members:
                return None
            return Part(f"{path}, {x} and {y}", array(x), array(y) if y in members else None)

        train, test = part("_train") or part(""), part("_test")
    if train is not None:
        return Parts(train, test)
    if test is not None:
        return Parts(test)
    raise BadInput(
        f"{path}: its arrays are {choices(members)}; name them x and y, or x_train and y_train,"
        " as in numpy.savez(file, x=inputs, y=labels)"
    )
