import io

import numpy as np

from pocl_learning.cache import ArtifactCache
from pocl_learning.weights import packing


def test_what_a_whole_round_did_not_use_is_forgotten():
    opened = []

    def open_artifact(digest):
        opened.append(digest)
        return io.BytesIO(packing.dump({"w": np.ones(2)}))

    cache = ArtifactCache(open_artifact)
    for round, wanted in enumerate(["ab", "aab", "a", "ab"], 1):
        for digest in wanted:
            cache.turn_to(round)
            cache.tensors(digest)
    assert opened == ["a", "b", "b"]
