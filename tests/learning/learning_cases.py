"""Small tasks for the tests of models and training."""

import numpy as np

from pocl_learning.data.records import Records
from pocl_learning.data.schema import Column, Schema
from pocl_learning.weights.packing import dump


def numbers(shape=(4,), classes=3, **more):
    settings = {"dtype": "float32", "low": (-9.0,), "high": (9.0,), **more}
    return Schema(shape=shape, classes=tuple("abcdefghij"[:classes]), **settings)


def pixels(shape, classes=3):
    return numbers(shape, classes, dtype="uint8", low=(0.0,), high=(255.0,), scale=(255.0,))


def table(classes=0):
    columns = Column("age", fill=50.0), Column("town", ("x", "y", "z"), -1.0)
    scaling = {"offset": (50.0, 0.0), "scale": (10.0, 1.0), "low": (0.0,), "high": (99.0,)}
    target = {} if classes else {"target_offset": 1000.0, "target_scale": 100.0}
    return numbers((2,), classes, columns=columns, **scaling, **target)


def sample(schema, count, seed=0):
    """Records whose class is the place of the largest of their first values."""
    random = np.random.default_rng(seed)
    if schema.columns:
        x = np.stack([random.normal(50, 10, count), random.integers(3, size=count)], axis=1)
        y = 500 + 10 * x[:, 0] + 100 * (x[:, 1] == 1)
        y = (y > 1030).astype("int32") if schema.classes else y.astype("float32")
        return Records(x.astype("float32"), y)
    size = count, *schema.shape
    if schema.dtype == "float32":
        x = random.normal(size=size).astype("float32")
    else:
        x = random.integers(schema.high[0] + 1, size=size).astype(schema.dtype)
    flat = x.reshape(count, np.prod(schema.shape))
    if schema.classes:
        return Records(x, flat[:, : len(schema.classes)].argmax(axis=1).astype("int32"))
    return Records(x, flat[:, 0].astype("float32"))


def train_once(trainer, weights, records, seed=0):
    return trainer.train([weights], records, records.take([]), seed)[0].weights


def same(one, other):
    return dump(one) == dump(other)
