"""The statistics that a schema fixes.

They are taken from the test part alone. The training part may be dealt to miners, and an excluded
miner or a withheld segment must not reach a model by way of a mean.
"""

from typing import TypedDict

import numpy as np

from pocl_learning.data.records import Array

RANGE_IN_SCALES = 100
"""How far from the mean a test record may lie. Honest outliers fit, and overflows do not."""


class Scaling(TypedDict):
    low: tuple[float, ...]
    high: tuple[float, ...]
    offset: tuple[float, ...]
    scale: tuple[float, ...]


def moments(rows: Array) -> tuple[Array, Array]:
    """Each column's mean and deviation, NaN aside. A constant column has deviation 1."""
    count = np.maximum((~np.isnan(rows)).sum(axis=0), 1)
    mean = np.nansum(rows, axis=0, dtype=np.float64) / count
    deviation = np.sqrt(np.nansum((rows - mean) ** 2, axis=0) / count)
    # float32 holds seven digits, so less spread than this is rounding.
    constant = deviation <= np.maximum(1e-7 * np.abs(mean), 1e-30)
    return mean, np.where(constant, 1.0, deviation)


def fit_scaling(rows: Array, unscaled: Array | bool = False) -> Scaling:
    """Standardise each column of `rows` but the `unscaled` ones, and bound its range."""
    mean, deviation = moments(rows)
    reach = np.fmax(RANGE_IN_SCALES * deviation, 2 * np.fmax.reduce(np.abs(rows - mean)))
    return Scaling(
        low=tuple((mean - reach).tolist()),
        high=tuple((mean + reach).tolist()),
        offset=tuple(np.where(unscaled, 0.0, mean).tolist()),
        scale=tuple(np.where(unscaled, 1.0, deviation).tolist()),
    )


def target_scaling(y: Array, classes: tuple[str, ...]) -> tuple[float, float]:
    if classes:
        return 0.0, 1.0
    mean, deviation = moments(y[:, None])
    return float(mean[0]), float(deviation[0])
