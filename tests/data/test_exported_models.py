"""A user's model gets what it expects, and an export answers alike with and without pocl."""

import json

import numpy as np
import pandas as pd
import pytest

from experiments import pocl, save
from pocl_learning import backend

RANDOM = np.random.default_rng(0)
ROWS = np.arange(40)
PIXELS = RANDOM.integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
SERIES = RANDOM.normal(5, 2, size=(40, 6, 1)).astype("float32") * (np.arange(6) < 4)[:, None]
TOKENS = RANDOM.integers(9, size=(40, 5))
TARGET = 1000 + 37.5 * ROWS


def masked(keras):
    layers = keras.layers
    body = layers.Masking(), layers.Dense(3), layers.GlobalAveragePooling1D()
    return keras.Sequential([keras.Input((6, 1)), *body, layers.Dense(1, "sigmoid")])


def centred(keras):
    x = keras.Input((8, 8, 3))
    pooled = keras.layers.GlobalAveragePooling2D()(keras.applications.resnet.preprocess_input(x))
    return keras.Model(x, keras.layers.Dense(1, "sigmoid")(keras.layers.Dense(2)(pooled) / 99))


def embedded(keras):
    layers = keras.layers
    body = layers.Embedding(9, 2), layers.Flatten(), layers.Dense(1, "sigmoid")
    return keras.Sequential([keras.Input((5,), dtype="int32"), *body])


def bounded(keras):
    return keras.Sequential(
        [keras.Input((6,)), keras.layers.Dense(1, "relu", kernel_initializer="ones")]
    )


def export(folder, model, data):
    """After one round that is too gentle to move the model."""
    task = {"model": model, "rounds": 1, "winners": 2, "learning_rate": 1e-9}
    pocl("run", save(folder, {"task": task, "data": data, "miners": 3}), "--out", folder / "run")
    pocl("export", folder / "run", "-o", folder / "model.keras")


def answers(folder, file, x):
    """From `pocl predict`, once plain Keras has given the same."""
    rows = json.loads(pocl("predict", folder / "model.keras", folder / file, "--json"))
    ours = [
        list(r["probabilities"].values()) if "probability" in r else r["prediction"] for r in rows
    ]
    plain = backend.keras().saving.load_model(folder / "model.keras")
    np.testing.assert_allclose(plain(x), ours, rtol=1e-4, atol=1e-6)
    return np.array(ours)


@pytest.mark.parametrize(
    ("make", "x", "data", "told"),
    [
        (masked, SERIES, {"scaling": "none"}, "raw values;"),
        (centred, PIXELS, {"scaling": "none"}, "raw values;"),
        (centred, PIXELS, {"scaling": "unit"}, "values divided by 255"),
        (embedded, TOKENS, {}, "raw values, since"),
    ],
)
def test_a_users_model_answers_as_it_did_at_home(make, x, data, told, tmp_path, caplog):
    backend.keras().utils.set_random_seed(0)
    model = make(backend.keras())
    model.save(tmp_path / "mine.keras")
    np.savez(tmp_path / "d.npz", x=x, y=ROWS % 2)
    export(tmp_path, "mine.keras", {"source": "d.npz", **data})
    assert f"mine.keras receives {told}" in caplog.text
    home = model((x / 255 if "255" in told else x).astype(model.inputs[0].dtype))
    np.testing.assert_allclose(answers(tmp_path, "d.npz", x)[:, 1:], home, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        ("cnn", PIXELS[..., 0], ROWS % 3),
        ("cifar-cnn", PIXELS, ROWS % 2),
        ("rul-mlp", SERIES, TARGET),
        ("mine.keras", SERIES[..., 0], TARGET),
    ],
)
def test_an_array_model_answers_alike_in_plain_keras(model, x, y, tmp_path):
    bounded(backend.keras()).save(tmp_path / "mine.keras")
    np.savez(tmp_path / "d.npz", x=x, y=y)
    export(tmp_path, model, {"source": "d.npz", "target_scaling": "spread"})
    answers(tmp_path, "d.npz", x)


@pytest.mark.parametrize("label", [ROWS % 3, TARGET], ids=["classes", "a number"])
def test_a_table_model_takes_in_plain_keras_the_numbers_that_the_manual_names(label, tmp_path):
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=40),
            "share": [f"{row}%" if row else "" for row in ROWS],
            "site": ["south", "north"] * 20,
            "label": label,
        }
    )
    frame.to_csv(tmp_path / "d.csv", index=False)
    export(tmp_path, "mlp", {"source": "d.csv", "label": "label"})
    days = (frame.day - pd.Timestamp("1970-01-01")).dt.days
    share = np.where(ROWS, ROWS / 100, np.nan)
    x = np.stack([days, frame.day.dt.day_of_week, share, frame.site == "south"], axis=1)
    answers(tmp_path, "d.csv", x.astype("float32"))
