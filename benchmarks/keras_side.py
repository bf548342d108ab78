"""A scenario's tracks, each trained and evaluated with plain Keras `fit` and `evaluate`.

usage: keras_side.py DATA.npz MODEL.json TRACKS.json SAMPLES BATCH
One model is compiled once and reused, and nobody judges.
"""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np

arrays = np.load(sys.argv[1])
model = keras.models.model_from_json(Path(sys.argv[2]).read_text())
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
plan, samples, batch = json.loads(Path(sys.argv[3]).read_text()), *map(int, sys.argv[4:])
x, x_test = (
    (arrays[key] / np.float32(255)).reshape(-1, *model.input_shape[1:])
    for key in ("x_train", "x_test")
)
y, y_test = arrays["y_train"], arrays["y_test"]

first, latest, rounds = model.get_weights(), {}, []
for tracks in plan["rounds"].values():
    began = time.perf_counter()
    for members in (tuple(track["members"]) for track in tracks["tracks"]):
        trained = []
        for member in members:
            mine = slice(member * samples, (member + 1) * samples)
            model.set_weights(latest.get(members, first))
            model.fit(x[mine], y[mine], batch_size=batch, verbose=0)
            trained.append(model.get_weights())
        latest[members] = [np.mean(tensors, axis=0) for tensors in zip(*trained, strict=True)]
        model.set_weights(latest[members])
        model.evaluate(x_test, y_test, batch_size=256, verbose=0)
    rounds.append({"seconds": time.perf_counter() - began})
print(json.dumps({"rounds": rounds}))
