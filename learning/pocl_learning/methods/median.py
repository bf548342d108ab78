"""The coordinate-wise median (Yin et al., 2018)."""

from collections.abc import Iterable

from pocl_learning.methods.fedavg import Combined
from pocl_learning.methods.trimmed_mean import middle_mean
from pocl_learning.weights.tensors import Weights


def combine(before: Weights, state: Weights | None, winners: Iterable[Weights]) -> Combined:
    models = list(winners)
    return middle_mean(before, models, (len(models) - 1) // 2), None
