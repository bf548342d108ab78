"""Artifacts in the form that they are used in, each decoded and checked once for a process."""

import io
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from cachetools import LRUCache

from pocl_learning import tensors
from pocl_learning.blueprint import Blueprint
from pocl_learning.clipping import check_update, clip
from pocl_learning.data.sources import load_records
from pocl_learning.errors import BadInput
from pocl_learning.records import Array, Records
from pocl_learning.schema import Schema
from pocl_learning.tensors import Weights
from pocl_learning.training import Training

if TYPE_CHECKING:
    from pocl_learning.learner import Learner

T = TypeVar("T")

CAPACITY = 256 << 20

# Tracing a model takes longer than many rounds, so all of a process's shelves share the result.
_learners: "LRUCache[Hashable, Learner]" = LRUCache(2)
_building = threading.Lock()


class _Shared(dict[str, Array]):
    """A plain dict cannot be referred to weakly."""


class Shelf:
    """`fetch` gives an artifact's bytes by its hash. Threads may share a shelf, and what it holds.

    Nobody may change what it hands out.
    """

    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self._fetch = fetch
        self._items: LRUCache[Hashable, tuple[Any, int]] = LRUCache(CAPACITY, lambda item: item[1])
        self._in_use = weakref.WeakValueDictionary[str, _Shared]()
        self._lock = threading.Lock()

    def blueprint(self, digest: str) -> Blueprint:
        return self._kept(("blueprint", digest), lambda: Blueprint.load(self._fetch(digest)))

    def learner(self, blueprint: str, training: Training) -> "Learner":
        from pocl_learning.learner import Learner

        with _building:
            if (blueprint, training) not in _learners:
                _learners[blueprint, training] = Learner(self.blueprint(blueprint), training)
            return _learners[blueprint, training]

    def tensors(self, digest: str) -> Weights:
        """Even a model that is too large to keep is shared for as long as somebody uses it."""

        def make() -> Weights:
            weights = self._in_use.get(digest) or _Shared(tensors.load(self._fetch(digest)))
            self._in_use[digest] = weights
            return weights

        return self._kept(("tensors", digest), make)

    def records(self, digest: str, schema: Schema) -> Records:
        return self._kept(
            ("records", digest, schema), lambda: load_records(self._fetch(digest), schema)
        )

    def candidate(
        self, digest: str, base: str, norms: Sequence[int], bounds: Sequence[int] | None
    ) -> Weights:
        """Proposed weights as they are averaged and paid for: checked, then clipped."""

        def make() -> Weights:
            # BytesIO copies only bytes that somebody else holds, so a large model is here once.
            weights = tensors.load(io.BytesIO(self._fetch(digest)).getbuffer())
            before = self.tensors(base)
            check_update(weights, before, norms)
            return (
                weights if bounds is None else clip(weights, before, norms, bounds, in_place=True)
            )

        return self._kept(("candidate", digest, base, norms, bounds), make)

    def trial(
        self,
        digest: str,
        base: str,
        norms: Sequence[int],
        bounds: Sequence[int] | None,
        dilution: int,
    ) -> Weights:
        """Proposed weights as they are judged: the base, moved by a part of the clipped update."""

        def make() -> Weights:
            return dilute(self.candidate(digest, base, norms, bounds), self.tensors(base), dilution)

        return self._kept(("trial", digest, base, norms, bounds, dilution), make)

    def test_records(self, digest: str, schema: Schema, most: int) -> Array:
        """A judge's unlabelled records, if the task's models must cope with all of them."""

        def make() -> Array:
            x = tensors.load(self._fetch(digest)).get("x")
            if x is None or x.ndim == 0 or not 1 <= len(x) <= most:
                raise BadInput(f"a judge hands in 1 to {most} test records")
            if not schema.admits(x).all():
                raise BadInput("its test records lie outside the task's range")
            return x

        return self._kept(("test records", digest, schema, most), make)

    def _kept(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            item = self._items.get(key)
        if item is None:
            value = make()
            item = value, 4096 + _size(value)
            if item[1] <= CAPACITY:
                with self._lock:
                    self._items[key] = item
        kept: T = item[0]
        return kept


def dilute(after: Weights, before: Weights, dilution: int) -> Weights:
    """Keep one part in `dilution` of an update, as clipping that norm to a bound of 1 does."""
    return clip(after, before, [dilution] * len(before), [1] * len(before))


def predict_each(learner: "Learner", weights: Weights, papers: dict[str, Array]) -> Weights:
    """A model's predictions on each judge's records, from one forward pass."""
    if not papers:
        return {}
    answers = learner.predict(weights, np.concatenate(list(papers.values())))
    ends = np.cumsum([len(x) for x in papers.values()])
    return dict(zip(papers, np.split(answers, ends[:-1]), strict=True))


def _size(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_size, value.values()))
    if isinstance(value, Records):
        return value.x.nbytes + value.y.nbytes
    return value.nbytes if isinstance(value, np.ndarray) else 0
