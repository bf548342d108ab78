"""Local training: pocl's trainer beside plain Keras, on the same model and random images.

    python benchmarks/training.py cpu
    KERAS_BACKEND=jax python benchmarks/training.py gpu

Each side runs in a process of its own, so that pocl's settings do not reach its peer. A figure is
the median of several rounds after a first one, and includes moving weights and records.
"""

import argparse
import hashlib
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from pocl_learning.data.records import Records
from pocl_learning.data.schema import Schema
from pocl_learning.keras import built_in
from pocl_learning.models import draft, make_trainer
from pocl_learning.training import Training
from pocl_learning.weights import packing


class Work(NamedTuple):
    model: str
    records: int
    epochs: int = 1
    tracks: int = 1
    rounds: int = 3

    def data(self):
        shape = (32, 32, 3) if self.model == "cifar-cnn" else (28, 28)
        scaling = {"low": (0.0,), "high": (255.0,), "scale": (255.0,)}
        schema = Schema(shape=shape, dtype="uint8", classes=tuple("0123456789"), **scaling)
        random = np.random.default_rng(0)
        x = random.integers(256, size=(self.records, *shape), dtype=np.uint8)
        return schema, Records(x, random.integers(10, size=self.records, dtype=np.int32))

    def rate(self, play):
        """Records a second."""
        seconds = []
        for _ in range(self.rounds + 1):
            began = time.perf_counter()
            play()
            seconds.append(time.perf_counter() - began)
        return self.records * self.epochs * self.tracks / statistics.median(seconds[1:])


def keras_fit(work, rebuild=False, steps=1, precision="float32"):
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_NUM_INTRAOP_THREADS="1")
    os.environ.update(TF_NUM_INTEROP_THREADS="1")
    import keras

    if precision == "bfloat16":
        keras.config.set_dtype_policy("mixed_bfloat16")
    schema, records = work.data()

    def build():
        model = keras.saving.deserialize_keras_object(built_in.configuration(work.model, schema))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, steps_per_execution=steps)
        return model

    kept = build()
    start = kept.get_weights()
    x = records.x.reshape(-1, *kept.input_shape[1:]) / np.float32(255)

    def play():
        for _ in range(work.tracks):
            model = build() if rebuild else kept
            model.set_weights(start)
            model.fit(x, records.y, batch_size=32, epochs=work.epochs, verbose=0)
            model.get_weights()

    return work.rate(play)


def pocl_train(work, **settings):
    schema, records = work.data()
    drafts = [draft(work.model, schema, seed) for seed in range(work.tracks)]
    trainer = make_trainer(drafts[0][0], Training(epochs=work.epochs, **settings))
    starts = [weights for _, weights in drafts]
    return work.rate(lambda: trainer.train(starts, records, records.take([]), 0))


def fingerprints(**settings):
    """The hashes of one training: alone, and in each place among other tracks and threads."""
    schema, records = Work("cifar-cnn", 500).data()
    (blueprint, start), (_, other) = (draft("cifar-cnn", schema, seed) for seed in (0, 1))
    broken = {key: tensor * np.nan for key, tensor in other.items()}
    trainer = make_trainer(blueprint, Training(epochs=3, patience=2, **settings))

    def fingerprint(at):
        starts = [*[other] * at, start, *[broken] * (at % 3 == 1), *[other] * (at % 2)]
        trained = trainer.train(starts, records, records.take(range(50)), 0)[at]
        assert not trained.diverged
        return hashlib.sha256(packing.dump(trained.weights)).hexdigest()

    alone = fingerprint(0)
    with ThreadPoolExecutor(10) as pool:
        return {alone, *pool.map(fingerprint, range(10))}


BFLOAT16 = {"precision": "bfloat16"}
WARM = {"warm fit": keras_fit, "fit, 50 steps a call": partial(keras_fit, steps=50)}
TABLES = {
    "cpu": [
        (Work("mlp", 600, rounds=30), WARM, [{}]),
        (Work("cnn", 600), {"warm fit": keras_fit}, [{}]),
        (Work("cifar-cnn", 512), {"warm fit": keras_fit}, [{}]),
    ],
    "gpu": [
        (
            Work("cifar-cnn", 8000, epochs=5),
            {"build, compile and fit": partial(keras_fit, rebuild=True)},
            [{}, BFLOAT16],
        ),
        (
            Work("cifar-cnn", 8000, epochs=2, tracks=10, rounds=2),
            {
                "fit, 50 steps a call": partial(keras_fit, steps=50),
                "the same in bfloat16": partial(keras_fit, steps=50, **BFLOAT16),
            },
            [{"stack": 10, **BFLOAT16}],
        ),
    ],
}


def apart(function, *arguments, **settings):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments, **settings).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--bits", action="store_true", help="also check that results repeat")
    options = parser.parse_args()
    for work, peers, variants in TABLES[options.table]:
        print(work, flush=True)
        theirs = {name: apart(peer, work) for name, peer in peers.items()}
        for name, rate in theirs.items():
            print(f"  Keras, {name}: {rate:,.0f} records a second", flush=True)
        for settings in variants:
            ours = apart(pocl_train, work, **settings)
            ratios = ", ".join(f"{ours / rate:.2f}×" for rate in theirs.values())
            print(f"  pocl {settings or ''}: {ours:,.0f} records a second ({ratios})", flush=True)
        for settings in variants if options.bits and work.model == "cifar-cnn" else ():
            hashes = apart(fingerprints, **settings) | apart(fingerprints, **settings)
            print(f"  pocl {settings or ''}: {len(hashes)} distinct of 22 results", flush=True)


if __name__ == "__main__":
    main()
