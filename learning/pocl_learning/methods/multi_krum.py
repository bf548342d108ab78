"""Multi-Krum (Blanchard et al., 2017): the mean of the models nearest to their neighbours."""

import math
from collections.abc import Iterable
from itertools import combinations

from pocl_learning.methods.fedavg import Combined, assemble, exact_mean
from pocl_learning.weights.clipping import squared_distance
from pocl_learning.weights.tensors import Weights, derive, forms_of, role_of


def combine(
    before: Weights, state: Weights | None, winners: Iterable[Weights], faulty: int
) -> Combined:
    """Leave out `faulty` of n models, or fewer where the paper's n > 2 × faulty + 2 needs it."""
    models = list(winners)
    count = len(models)
    faulty = max(0, min(faulty, (count - 3) // 2))
    # Statistics are on the scale of the data, and would drown the trained tensors.
    forms = {key: form for key, form in forms_of(before).items() if role_of(key) == "trained"}
    trained = [derive(forms, model.__getitem__) for model in models]
    gaps: list[list[float]] = [[] for _ in models]
    for one, other in combinations(range(count), 2):
        gap = squared_distance(trained[one], trained[other])
        gaps[one].append(gap)
        gaps[other].append(gap)
    scores = [math.fsum(sorted(own)[: count - faulty - 2]) for own in gaps]
    kept = sorted(range(count), key=scores.__getitem__)[: count - faulty]
    return assemble(before, exact_mean(before, (models[at] for at in sorted(kept)))), None
