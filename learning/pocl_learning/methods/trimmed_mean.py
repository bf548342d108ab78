"""The coordinate-wise trimmed mean (Yin et al., 2018)."""

from collections.abc import Iterable, Sequence

import numpy as np

from pocl_learning.data.records import Array
from pocl_learning.methods.fedavg import Combined, assemble
from pocl_learning.weights.tensors import Weights, forms_of, slices


def combine(
    before: Weights, state: Weights | None, winners: Iterable[Weights], trim: float
) -> Combined:
    models = list(winners)
    return middle_mean(before, models, int(trim * len(models))), None


def middle_mean(before: Weights, models: Sequence[Weights], cut: int) -> Weights:
    """For each value, the mean of those left without the `cut` lowest and the `cut` highest."""
    if not models:
        raise ValueError("there is no winner to combine")

    def exact(key: str) -> Array:
        mean = np.zeros(forms_of(before)[key].shape)
        for out, *values in slices(mean, *(model[key] for model in models)):
            # Summing from +0 also hides which way round a processor sorts 0 and -0.
            for row in np.sort(values, axis=0)[cut : len(models) - cut]:
                out += row
        mean /= len(models) - 2 * cut
        return mean

    return assemble(before, exact)
