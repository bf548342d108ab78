"""Users' models, from their file through training to the exported file."""

import shutil
import zipfile

import numpy as np
import pytest
from learning_cases import numbers, pixels, same, sample, table, train_once

from pocl_learning import backend, models, scores
from pocl_learning.data.reading import Reading
from pocl_learning.errors import BadInput
from pocl_learning.methods import Method, combine
from pocl_learning.models import draft, make_trainer, read_blueprint
from pocl_learning.training import Training
from pocl_learning.weights.clipping import check_update, update_norms

NOTHING_SET = Reading()
TOKENS = numbers((5,), 2, dtype="int32", low=(0.0,), high=(9.0,))


@pytest.fixture
def keras():
    backend.keras().utils.set_random_seed(0)
    return backend.keras()


@pytest.fixture
def adopt(tmp_path):
    def adopt(model, schema, reading=NOTHING_SET, **settings):
        model.save(tmp_path / "mine.keras")
        blueprint, weights = draft(tmp_path / "mine.keras", schema, 0, reading)
        blueprint = read_blueprint(blueprint.dump())
        return blueprint, make_trainer(blueprint, Training(**settings)), weights

    return adopt


def chain(keras, shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def residual(keras):
    layers, x = keras.layers, keras.Input((4,), batch_size=16, name="x")
    hidden = layers.BatchNormalization()(layers.Dense(4, kernel_regularizer="l2")(x))
    model = keras.Model({"x": x}, [layers.Dense(3, "softmax")(layers.Dropout(0.1)(hidden) + x)])
    model.compile("adam", lambda y, p: p)  # a loss of the user's own is dropped, and never run
    return model, numbers()


def recurrent(keras):
    layers = keras.layers
    memory = layers.Bidirectional(layers.LSTM(4, dropout=0.1))
    embedding = layers.Embedding(10, 4, mask_zero=True)
    return chain(keras, (None,), embedding, memory, layers.Dense(1, "sigmoid")), TOKENS


def adapted(keras):
    scaler = keras.layers.Normalization()
    scaler.adapt(sample(numbers(), 50).x * 2 + 1)
    base = chain(keras, (4,), keras.layers.Dense(8), keras.layers.BatchNormalization())
    base.trainable = False
    schema = numbers(classes=2, offset=(3.0,), scale=(7.0,))
    return chain(keras, (4,), scaler, base, keras.layers.Dense(1)), schema


def rescaled(keras):
    layers = keras.layers
    body = layers.Rescaling(1 / 255), layers.RandomFlip("vertical"), layers.Conv2D(4, 1)
    return chain(keras, (1, 4, 1), *body, layers.Flatten(), layers.Dense(3)), pixels((1, 4))


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize("make", [residual, recurrent, adapted, rescaled])
def test_a_user_s_model_keeps_its_answers_learns_and_exports(make, keras, adopt, tmp_path):
    model, schema = make(keras)
    blueprint, trainer, start = adopt(model, schema, epochs=15, learning_rate=0.02)
    records = sample(schema, 160)

    x = records.x[:16]
    inputs = {"x": x} if make is residual else x[..., None] if make is rescaled else x
    own = np.asarray(keras.tree.flatten(model(inputs))[0])
    own = {adapted: keras.ops.sigmoid, rescaled: keras.ops.softmax}.get(make, np.asarray)(own)
    np.testing.assert_allclose(trainer.predict(start, x)[:, -own.shape[1] :], own, atol=1e-5)

    trained = train_once(trainer, start, records)
    check_update(trained, start, update_norms(trained, start))
    for key, norm in zip(start, update_norms(trained, start), strict=True):
        assert (norm == 0) == key.endswith(":frozen"), key
    weights, _ = combine(Method(), start, None, [trained])
    before, after = (trainer.predict(one, records.x) for one in (start, weights))
    assert scores.loss(schema, after, records.y) < 0.9 * scores.loss(schema, before, records.y)

    models.export(blueprint, weights, tmp_path / "out.keras")
    plain = keras.saving.load_model(tmp_path / "out.keras")
    np.testing.assert_allclose(plain(records.x), after, atol=1e-5)


def test_keys_name_each_tensor_s_role(keras, adopt):
    weights = adopt(*adapted(keras))[2]
    assert (weights["0002.count:frozen"].shape, weights["0002.count:frozen"].dtype) == ((), "int64")
    assert [key for key in weights if ":frozen" not in key] == ["0009.kernel", "0010.bias"]
    model = chain(keras, (4,), keras.layers.BatchNormalization(), keras.layers.Dense(3))
    keys = list(adopt(model, numbers())[2])
    assert keys[2:4] == ["0002.moving_mean:statistic", "0003.moving_variance:variance"]


def test_constraints_and_regularisers_apply(keras, adopt):
    dense = keras.layers.Dense(
        3,
        kernel_constraint="non_neg",
        bias_initializer="ones",
        bias_regularizer=keras.regularizers.L2(250),
    )
    _, trainer, start = adopt(chain(keras, (4,), dense), numbers(), optimizer="sgd")
    kernel, bias = train_once(trainer, start, sample(numbers(), 8)).values()
    assert kernel.min() == 0
    assert bias == pytest.approx(1 - 0.001 * 2 * 250, abs=0.001)


@pytest.mark.parametrize(
    ("activation", "reading", "expected"),
    [
        (None, Reading(), 1200),
        (None, Reading(target_scaling="none"), 2),
        ("relu", Reading(target_scaling="none"), 2),
        ("relu", Reading(target_scaling="spread"), 200),
        ("relu", None, 2),  # as a task of format 1 was drafted
    ],
)
def test_the_answer_is_in_the_units_that_the_task_states(
    keras, adopt, activation, reading, expected
):
    dense = keras.layers.Dense(1, activation, kernel_initializer="ones")
    _, trainer, start = adopt(chain(keras, (4,), dense), table(), reading)
    # The scaled age is 1, and so is the town's own input.
    assert trainer.predict(start, np.array([[60, 2]])) == pytest.approx([expected])


def test_a_model_that_leaves_its_units_in_doubt_is_refused(keras, adopt):
    layers, x = keras.layers, keras.Input((4,))
    trained = chain(keras, (4,), layers.Dense(1))
    trained.set_weights([np.ones((4, 1)), np.ones(1)])
    bounded = chain(keras, (4,), layers.Dense(1, "relu"))
    for model, reading, reason in [
        (chain(keras, (4,), layers.Masking(), layers.Dense(1)), Reading(), "Masking.*data.scaling"),
        (keras.Model(x, layers.Dense(1)(x - 100)), Reading(), "Subtract.*data.scaling"),
        (trained, Reading(), "trained.*data.scaling"),
        (trained, Reading(scaling="none"), "trained.*data.target_scaling"),
        (bounded, Reading(), "ends in relu"),
        (bounded, Reading(target_scaling="standard"), "ends in relu"),
    ]:
        with pytest.raises(BadInput, match=reason):
            adopt(model, table(), reading)


@pytest.mark.parametrize("classes", [0, 2])
def test_an_exported_table_model_takes_raw_cells_and_can_start_a_task(keras, tmp_path, classes):
    schema, path = table(classes), tmp_path / "out.keras"
    blueprint, weights = draft("mlp", schema, 0)
    x = np.array([[40, 0], [np.nan, 2], [61, np.nan]], "float32")
    expected = make_trainer(blueprint, Training()).predict(weights, x)
    models.export(blueprint, weights, path)
    carried, predict = models.load_exported(path)
    assert carried == schema
    np.testing.assert_allclose(predict(x), expected, rtol=1e-5)
    np.testing.assert_allclose(keras.saving.load_model(path)(x), expected, rtol=1e-5)
    again, kept = draft(path, schema, 0)
    assert same(kept, weights)
    assert again.dump() == draft(path, schema, 1)[0].dump()
    np.testing.assert_allclose(
        make_trainer(again, Training()).predict(kept, x), expected, rtol=1e-5
    )


def test_models_that_do_not_fit_or_hold_code_are_refused(keras, adopt):
    layers, a, b = keras.layers, keras.Input((2,)), keras.Input((2,))
    text = keras.Input((1,), dtype="string")
    words = layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")
    short = chain(keras, (5,), layers.Embedding(9, 2), layers.Flatten(), layers.Dense(2))
    for model, schema, reason in [
        (chain(keras, (5,), layers.Dense(3)), numbers(), r"shape \(5,\), but the data's have \(4,"),
        (chain(keras, (4,), layers.Dense(2)), numbers(), r"3 classes; end the model with Dense\(3"),
        (chain(keras, (4,), layers.Dense(3, trainable=False)), numbers(), "nothing to train"),
        (chain(keras, (4,), layers.Lambda(keras.ops.abs)), numbers(), "uses Lambda"),
        (keras.Model([a, b], layers.Dense(3)(a + b)), numbers(), "2 inputs"),
        (keras.Model(a, [layers.Dense(3)(a), a + 1]), numbers(), "2 outputs.*keep that label's"),
        (keras.Model(text, layers.Dense(3)(words(text))), numbers(), "takes text; turn"),
        (short, TOKENS, "input_dim"),
    ]:
        with pytest.raises(BadInput, match=f"mine.keras: .*{reason}"):
            adopt(model, schema)


def test_damaged_and_foreign_files_are_refused(keras, tmp_path):
    whole, path = tmp_path / "whole.keras", tmp_path / "bad.keras"
    chain(keras, (4,), keras.layers.Dense(3)).save(whole)
    with pytest.raises(BadInput, match="use a file from `pocl export`"):
        models.load_exported(whole)
    with pytest.raises(BadInput, match=r"mine\.h5: only a \.keras file"):
        draft(shutil.copy(whole, tmp_path / "mine.h5"), numbers(), 0)
    path.write_bytes(whole.read_bytes()[:500])
    with pytest.raises(BadInput, match=r"no readable config\.json"):
        draft(path, numbers(), 0)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", source.read("config.json"))
        archive.writestr("pocl.json", '{"version": 2}')
    with pytest.raises(BadInput, match="weights cannot be read"):
        draft(path, numbers(), 0)
    with pytest.raises(BadInput, match="upgrade pocl"):
        models.load_exported(path)


@pytest.mark.parametrize(("name", "reason"), [("a.h5", "end in .keras"), ("no/a.keras", "written")])
def test_exporting_to_a_wrong_place_is_refused(tmp_path, name, reason):
    with pytest.raises(BadInput, match=reason):
        models.export(*draft("mlp", numbers(), 0), tmp_path / name)
    assert not list(tmp_path.iterdir())
