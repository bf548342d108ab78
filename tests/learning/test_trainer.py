"""These run on TensorFlow, and again on JAX from test_back_ends.py."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from learning_cases import numbers, pixels, same, sample, table, train_once

from pocl_learning import backend
from pocl_learning.data.records import Records
from pocl_learning.errors import BadInput
from pocl_learning.keras import architecture, backends
from pocl_learning.keras.model import Model
from pocl_learning.models import draft, make_trainer
from pocl_learning.scores import loss
from pocl_learning.training import Training

SCHEMA = numbers()
RECORDS, HELD_OUT, NONE = sample(SCHEMA, 70), sample(SCHEMA, 20, 1), sample(SCHEMA, 0)


@cache
def task(model="rul-mlp", schema=SCHEMA, **settings):
    blueprint, weights = draft(model, schema, 0)
    return make_trainer(blueprint, Training(**settings)), weights


def stacked():
    return task(epochs=12, patience=2, learning_rate=0.1, stack=3, precision="bfloat16")


def test_a_result_does_not_depend_on_the_other_starts():
    shared, start = stacked()
    others = [draft("rul-mlp", SCHEMA, seed)[1] for seed in (1, 2, 3)]
    broken = {key: np.full_like(tensor, np.nan) for key, tensor in start.items()}
    (alone,) = shared.train([start], RECORDS, HELD_OUT, 5)
    assert not same(alone.weights, start)
    for starts in [start, broken], [others[0], start], [broken, others[1], start], [*others, start]:
        at = [one is start for one in starts].index(True)
        result = shared.train(starts, RECORDS, HELD_OUT, 5)[at]
        assert same(result.weights, alone.weights)
        assert result.validation_loss == alone.validation_loss


def test_a_stack_in_float32_is_refused():
    with pytest.raises(BadInput, match="set precision to bfloat16"):
        Training(stack=2)


def test_a_stack_on_a_device_that_rounds_its_places_differently_is_refused(monkeypatch):
    if backend.load().name != "jax":
        pytest.skip("only JAX stacks")

    def compile_uneven_epoch(*_):
        def epoch(state, *_):
            values = [np.array(value) for value in state.values]
            values[0][1] = np.nextafter(values[0][1], 1)
            return state._replace(values=values)

        return epoch

    monkeypatch.setattr(backends.compiler(), "compile_epoch", compile_uneven_epoch)
    blueprint, start = draft("mlp", SCHEMA, 0)
    with pytest.raises(BadInput, match="its place in the stack"):
        train_once(make_trainer(blueprint, Training(stack=2, precision="bfloat16")), start, RECORDS)


def test_threads_get_what_one_thread_gets_and_each_seed_its_own():
    shared, start = stacked()
    seeds = [0, 1, -1, 2**32, 2**63] * 2
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: train_once(shared, start, RECORDS, seed), seeds))
    for seed, weights in zip(seeds, together, strict=True):
        assert same(weights, train_once(shared, start, RECORDS, seed))
    assert len({weights["0000.kernel"].tobytes() for weights in together}) == 5


def test_dropout_follows_the_seed():
    shared, start = stacked()
    one = RECORDS.take([0])  # so that shuffling changes nothing
    assert not same(train_once(shared, start, one, 0), train_once(shared, start, one, 1))


def test_other_record_counts_need_no_new_trace(monkeypatch):
    shared, start = stacked()
    shared.train([start], RECORDS, HELD_OUT, 0)
    monkeypatch.setattr(Model, "call", None)
    for count in 1, 32, 33:
        (result,) = shared.train([start], RECORDS.take(range(count)), NONE, 0)
        assert not same(result.weights, start)
        assert result.validation_loss is None
        assert shared.predict(start, RECORDS.x[:count]).shape == (count, 3)


def test_no_records_leave_the_model_as_it_was():
    shared, start = stacked()
    assert same(train_once(shared, start, NONE), start)
    assert shared.predict(start, NONE.x).shape == (0, 3)


def test_predictions_are_the_network_s_arithmetic_for_any_count():
    shared, start = stacked()
    x = sample(SCHEMA, 150).x
    kernel, bias, head, last = start.values()
    exp = np.exp(np.maximum(x @ kernel + bias, 0) @ head + last)
    expected = exp / exp.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(shared.predict(start, x), expected, atol=1e-5, strict=True)


def test_early_stopping_keeps_the_best_epoch():
    patient, start = stacked()
    # What is learnt makes these labels ever less likely, so the first epoch is the best.
    contrary = Records(RECORDS.x, (RECORDS.y + 1) % 3)
    (stopped,) = patient.train([start], RECORDS, contrary, 0)
    assert same(
        stopped.weights,
        train_once(task(learning_rate=0.1, stack=3, precision="bfloat16")[0], start, RECORDS),
    )
    assert stopped.validation_loss == loss(
        SCHEMA, patient.predict(stopped.weights, contrary.x), contrary.y
    )


def test_training_that_blows_up_returns_the_start():
    shared, start = stacked()
    (result,) = shared.train([start], Records(RECORDS.x * np.inf, RECORDS.y), HELD_OUT, 0)
    assert result.diverged
    assert same(result.weights, start)
    assert np.isfinite(result.validation_loss)


def test_weights_or_records_of_another_task_are_refused():
    shared, start = stacked()
    with pytest.raises(BadInput, match="do not belong"):
        shared.predict(draft("mlp", SCHEMA, 0)[1], RECORDS.x)
    with pytest.raises(BadInput, match=r"shape \(3,\)"):
        shared.predict(start, RECORDS.x[:, :3])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_table_is_learnt_in_raw_units_despite_empty_cells(precision):
    shared, start = task("mlp", table(), epochs=15, learning_rate=0.01, precision=precision)
    records = sample(table(), 200)
    records.x[:3, 0] = np.nan
    weights = train_once(shared, start, records)
    assert {tensor.dtype.name for tensor in weights.values()} == {"float32"}
    x = np.array([[40, 0], [40, 1], [np.nan, 2], [50, 2], [50, np.nan]], "float32")
    predictions = shared.predict(weights, x)
    assert predictions[:3] == pytest.approx([900, 1000, 1000], abs=20)
    assert predictions[2] == pytest.approx(predictions[3])
    assert np.isfinite(predictions[4])
    if precision == "bfloat16":
        exact = task("mlp", table(), epochs=15, learning_rate=0.01, precision="float32")[0]
        assert not same(weights, train_once(exact, start, records))


def test_fedprox_pulls_towards_the_start():
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 2, "batch_size": 70}
    plain, start = task("mlp", **settings)
    first = train_once(task("mlp", **{**settings, "epochs": 1})[0], start, RECORDS)
    free = train_once(plain, start, RECORDS)
    held = train_once(task("mlp", proximal=3.0, **settings)[0], start, RECORDS)
    for key in start:
        pull = 0.1 * 3.0 * (first[key] - start[key])
        np.testing.assert_allclose(held[key], free[key] - pull, atol=1e-6)


def keras_steps(blueprint, start, optimizer, batches):
    """The same training by Keras itself."""
    keras = backend.keras()
    model = architecture.allocate(blueprint.architecture)
    model.set_weights(list(start.values()))
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, entropy, jit_compile=keras.backend.backend() == "jax")
    for x, y in batches:
        model.train_on_batch(x, y)
    return model


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [("adam", "Adam", {}), ("rmsprop", "RMSprop", {}), ("momentum", "SGD", {"momentum": 0.9})],
)
def test_optimisers_match_keras_on_a_short_batch(name, kind, options):
    blueprint, start = draft("mlp", SCHEMA, 0)
    records = RECORDS.take(range(20))
    optimizer = getattr(backend.keras().optimizers, kind)(0.01, **options)
    model = keras_steps(blueprint, start, optimizer, [(records.x, records.y)] * 3)
    training = Training(epochs=3, optimizer=name, learning_rate=0.01)
    weights = train_once(make_trainer(blueprint, training), start, records)
    for ours, theirs in zip(weights.values(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("stack", [{}, {"stack": 2, "precision": "bfloat16"}])
def test_a_sites_offset_trains_as_keras_does_with_it_in_the_last_bias(stack):
    blueprint, start = draft("mlp", numbers(prior=(0.2, 0.3, 0.5)), 0)
    offset, records = np.array([2, 0, -1], "float32"), RECORDS.take(range(20))
    shifted = {**start, "0003.bias": start["0003.bias"] + offset}
    optimizer = backend.keras().optimizers.SGD(0.1)
    model = keras_steps(blueprint, shifted, optimizer, [(records.x, records.y)] * 3)
    trainer = make_trainer(blueprint, Training(3, optimizer="sgd", learning_rate=0.1, **stack))
    (result,) = trainer.train([start], records, HELD_OUT, 0, offset)
    *_, bias = model.get_weights()
    tolerance = 2e-3 if stack else 2e-5
    np.testing.assert_allclose(result.weights["0003.bias"] + offset, bias, atol=tolerance)
    theirs = model.evaluate(HELD_OUT.x, HELD_OUT.y, verbose=0)
    assert result.validation_loss == pytest.approx(theirs, abs=10 * tolerance)


def test_every_record_counts_once_in_an_epoch():
    schema = numbers((5,))
    shared, start = task("mlp", schema, batch_size=2)
    records = Records(np.eye(5, dtype="float32"), np.zeros(5, "int32"))
    moved = train_once(shared, start, records)["0000.kernel"] != start["0000.kernel"]
    assert moved.any(axis=1).all()


@pytest.mark.parametrize("name", ["cnn", "cifar-cnn"])
def test_the_faster_pooling_and_batch_norm_match_keras(name):
    schema = pixels((16, 15, 3))
    blueprint, start = draft(name, schema, 0)
    if name == "cifar-cnn":
        blueprint.architecture["config"]["layers"][-2]["config"]["rate"] = 0.0  # the dropout
    records = sample(schema, 8)
    x = records.x / np.float32(255)
    model = keras_steps(blueprint, start, backend.keras().optimizers.SGD(0.01), [(x, records.y)])
    shared = make_trainer(blueprint, Training(batch_size=8, optimizer="sgd", learning_rate=0.01))
    weights = train_once(shared, start, records)
    for (key, ours), theirs in zip(weights.items(), model.get_weights(), strict=True):
        moved = np.linalg.norm(theirs - start[key])
        assert np.linalg.norm(ours - theirs) < 0.01 * moved, key
    expected = backend.keras().ops.softmax(model.predict_on_batch(x[:3]))
    np.testing.assert_allclose(shared.predict(weights, records.x[:3]), expected, atol=1e-4)
