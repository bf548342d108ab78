import json

import numpy as np
import pytest
from learning_cases import numbers, pixels, same

from pocl_learning.errors import BadInput
from pocl_learning.models import draft, make_trainer, read_blueprint
from pocl_learning.training import Training


@pytest.mark.parametrize(
    ("name", "schema", "parameters"),
    [
        ("mlp", pixels((28, 28), 10), 785 * 128 + 129 * 10),
        ("cnn", pixels((28, 28), 10), 320 + 18_496 + 3137 * 128 + 129 * 10),
        ("cifar-cnn", pixels((32, 32, 3), 10), 287_008 + 4 * 448 + 2049 * 10),
        ("rul-mlp", numbers((50, 20), 0), 1001 * 32 + 33),
    ],
)
def test_built_in_models_have_their_papers_sizes(name, schema, parameters):
    blueprint, weights = draft(name, schema, 0)
    assert sum(tensor.size for tensor in weights.values()) == parameters
    assert list(weights) == sorted(weights)
    assert read_blueprint(blueprint.dump()) == blueprint


def test_only_the_seed_changes_a_draft():
    (one, first), (two, second), (three, third) = (draft("mlp", numbers(), s) for s in (4, 4, 5))
    assert one.dump() == two.dump() == three.dump()
    assert same(first, second)
    assert not same(first, third)


@pytest.mark.parametrize(
    ("name", "schema", "reason"),
    [
        ("resnet", numbers(), "name one of mlp, cnn"),
        ("cnn", numbers(), "needs images"),
        ("cifar-cnn", pixels((4, 4)), "at least 8 × 8"),
        ("absent.keras", numbers(), "absent.keras: it cannot be read"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(name, schema, reason):
    with pytest.raises(BadInput, match=reason):
        draft(name, schema, 0)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b'{"version": 2, "new": 1}', "upgrade pocl"),
        (b'{"version": 1, "framework": "other"}', "is for other; upgrade pocl"),
        (b"\xff", "cannot be used"),
        (b'{"version": 1, "architecture": {"a": ' + b"[" * 100_000, "cannot be used"),
        (b" " * (17 << 20), "over 16 MiB"),
    ],
    ids=["newer", "foreign", "not json", "deep", "large"],
)
def test_unreadable_blueprints_are_refused(data, reason):
    with pytest.raises(BadInput, match=reason):
        read_blueprint(data)


def layer(kind, module="keras.layers", **config):
    return {"module": module, "class_name": kind, "config": config}


def with_layers(*layers):
    document = json.loads(draft("mlp", numbers(), 0)[0].dump())
    document["architecture"]["config"]["layers"][2:2] = layers
    return json.dumps(document).encode()


def nested(inner, depth, **more):
    for _ in range(depth):
        inner = {**layer("Sequential", "keras", layers=[inner]), **more}
    return inner


FUNCTION = {"module": "builtins", "class_name": "function", "config": "print"}
WIDE = {"names": ["a"], "formats": ["f4"], "itemsize": 2**30}


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (layer("Lambda", name="mine"), "layer mine uses Lambda"),
        (layer("TFSMLayer", filepath="model"), "uses TFSMLayer"),
        (layer("StringLookup", vocabulary="words.txt"), "uses StringLookup"),
        (layer("TimeDistributed", layer=layer("TorchModuleWrapper")), "uses TorchModuleWrapper"),
        (layer("Dense", "elsewhere", units=1), "uses Dense"),
        ({**layer("Dense", units=1), "registered_name": "Mine>Dense"}, "uses Dense"),
        ({"class_name": "Dense", "config": {"units": 1}}, "uses Dense"),
        (layer("Dense", units=1, activation=FUNCTION), "the function print"),
        (layer("Dense", bias_initializer={"class_name": "__lambda__", "config": {}}), "__lambda__"),
        (layer("Rescaling", scale={"class_name": "__numpy__", "config": {"dtype": WIDE}}), "dtype"),
        ({**layer("Identity"), "compile_config": {"loss": "mse"}}, "compile_config"),
        (layer("LSTM", units=1, stateful=True), "stateful"),
        (nested(layer("Identity"), 30), "nested more than"),
        (nested(layer("Identity"), 12, inbound_nodes=[{}, {}]), "more than 2,000 layers"),
    ],
)
def test_what_could_run_code_or_never_end_is_refused_unbuilt(entry, reason):
    with pytest.raises(BadInput, match=reason):
        read_blueprint(with_layers(entry))


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ([layer("Dense", units=10**6), layer("Dense", units=10**6)], "parameters"),
        ([layer("RepeatVector", n=10**9), layer("GlobalMaxPooling1D")], "values for one record"),
        ([layer("RepeatVector", n=10**12), layer("Normalization", axis=[1, 2])], "parameters"),
        ([layer("Dense", units=1, activation="os.getcwd")], "Keras cannot build"),
    ],
)
def test_limits_hold_before_anything_is_allocated(layers, reason):
    with pytest.raises(BadInput, match=reason):
        make_trainer(read_blueprint(with_layers(*layers)), Training())
    # Keras allocates the variables that it put off when it next builds a model.
    assert np.isfinite(draft("mlp", numbers(), 0)[1]["0000.kernel"]).all()
