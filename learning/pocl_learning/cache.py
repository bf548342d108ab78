"""Artifacts in the form that they are used in, each decoded and checked once for a process."""

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import IO, Any, TypeVar, cast

import numpy as np
from cachetools import LRUCache

from pocl_learning import models
from pocl_learning.blueprint import Blueprint
from pocl_learning.data.records import Array, Records
from pocl_learning.data.schema import Schema
from pocl_learning.data.sources import load_records
from pocl_learning.errors import BadInput
from pocl_learning.judging import Candidate, as_averaged, as_judged
from pocl_learning.trainer import Trainer
from pocl_learning.training import Training
from pocl_learning.weights import packing
from pocl_learning.weights.clipping import check_update
from pocl_learning.weights.tensors import Streamed, Weights, count_bytes

T = TypeVar("T")

CAPACITY = 256 << 20

# Tracing a model takes longer than many rounds, so all of a process's caches share the result.
_trainers: LRUCache[Hashable, Trainer] = LRUCache(2)
_building = threading.Lock()


class ArtifactCache:
    """`open` gives an artifact by its hash. Threads may share a cache, and what it holds.

    Nobody may change what it hands out.
    """

    def __init__(self, open: Callable[[str], IO[bytes]]) -> None:
        self._open = open
        self._items: LRUCache[Hashable, Any] = LRUCache(CAPACITY, _size)
        self._in_use = weakref.WeakValueDictionary[Hashable, Streamed]()
        self._lock = threading.Lock()
        self._round = 0
        self._used: set[Hashable] = set()

    def turn_to(self, round: int) -> None:
        """Forget what the last round had no use for."""
        with self._lock:
            if round != self._round:
                for key in self._items.keys() - self._used:
                    del self._items[key]
                self._round, self._used = round, set()

    def blueprint(self, digest: str) -> Blueprint:
        return self._kept(("blueprint", digest), lambda: models.read_blueprint(self._fetch(digest)))

    def trainer(self, blueprint: str, training: Training) -> Trainer:
        with _building:
            if (blueprint, training) not in _trainers:
                _trainers[blueprint, training] = models.make_trainer(
                    self.blueprint(blueprint), training
                )
            return _trainers[blueprint, training]

    def tensors(self, digest: str) -> Weights:
        return self._kept(("tensors", digest), lambda: self._read(digest))

    def records(self, digest: str, schema: Schema) -> Records:
        return self._kept(
            ("records", digest, schema), lambda: load_records(self._fetch(digest), schema)
        )

    def averaged(self, candidate: Candidate) -> Weights:
        """A candidate's model as it is averaged and paid for. Raises `BadInput` for a false one."""

        def make() -> Weights:
            start, weights = self.tensors(candidate.start), self._read(candidate.weights)
            check_update(weights, start, candidate.norms)
            return as_averaged(weights, start, candidate)

        return self._kept(("averaged", candidate), make)

    def judged(self, candidate: Candidate) -> Weights:
        """The same, as it is judged."""
        return self._kept(
            ("judged", candidate), lambda: self.dilute(self.averaged(candidate), candidate)
        )

    def dilute(self, averaged: Weights, candidate: Candidate) -> Weights:
        """What `judged` gives, for a miner that has its own weights at hand."""
        previous = self.tensors(candidate.previous) if candidate.previous else None
        return as_judged(averaged, self.tensors(candidate.start), previous, candidate)

    def test_records(self, digest: str, schema: Schema, most: int) -> Array:
        """A judge's unlabelled records, if the task's models must cope with all of them."""

        def make() -> Array:
            x = self._read(digest).get("x")
            if x is None or x.ndim == 0 or not 1 <= len(x) <= most:
                raise BadInput(f"a judge hands in 1 to {most} test records")
            if not schema.admits(x).all():
                raise BadInput("its test records lie outside the task's range")
            return x

        return self._kept(("test records", digest, schema, most), make)

    def _read(self, digest: str) -> Weights:
        return packing.read(self._open(digest))

    def _fetch(self, digest: str) -> bytes:
        with self._open(digest) as file:
            return file.read()

    def _kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """Even weights that are too large to keep are shared for as long as somebody uses them."""
        with self._lock:
            value: Any = self._items.get(key, self._in_use.get(key))
            self._used.add(key)
        if value is None:
            value = make()
            with self._lock:
                if _size(value) <= CAPACITY:
                    self._items[key] = value
                elif isinstance(value, Streamed):
                    self._in_use[key] = value
        return cast(T, value)


def _size(value: object) -> int:
    """In memory, or for streamed weights on the disk."""
    if isinstance(value, Records):
        value = {"x": value.x, "y": value.y}
    if isinstance(value, Mapping):
        return 4096 + count_bytes(value)
    return 4096 + (value.nbytes if isinstance(value, np.ndarray) else 0)
