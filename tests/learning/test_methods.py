import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocl_learning.methods import METHODS, Method, combine, read_stored
from pocl_learning.weights.packing import dump, load


def model(value):
    return {"w": np.array([value], "float32")}


def play(method, *rounds):
    """The weight after each round, from 0. The state goes through bytes, as after a restart."""
    weights, state, seen = model(0), None, []
    for values in rounds:
        weights, state = combine(method, weights, state and load(dump(state)), map(model, values))
        seen.append(weights["w"].item())
    return seen


@pytest.mark.parametrize(
    ("method", "values", "expected"),
    [
        (Method(), [1, 2, 6], 3),
        (Method(), [2**24, 1, 1, -(2**24)], 0.5),  # float32 sums would give 0
        (Method("median"), [9, 1, 2], 2),
        (Method("median"), [9, 1, 2, 4], 3),
        (Method("trimmed-mean"), [-50, 1, 2, 6, 100], 3),
        (Method("trimmed-mean", trim=0.4), [-50, 1, 2, 6, 100], 2),
        (Method("multi-krum"), [1, 100, 2, 3, 6], 3),
        (Method("multi-krum", faulty=9), [1, 2, 6], 3),
    ],
)
def test_methods_without_state(method, values, expected):
    assert play(method, values) == [expected]


def test_fedavgm_adds_the_last_velocity():
    # Velocities: 2, then 0.5 × 2 + (3 − 2).
    assert play(Method("fedavgm", momentum=0.5), [1, 3], [3]) == [2, 4]


def test_nesterov_looks_ahead_and_takes_the_plain_mean_at_first_and_after_an_overshoot():
    # Changes of 2, 1, −1 and −1 give the velocities 2, 2, −1 (a restart) and −1.5.
    steps = [2, 1 + 0.5 * 2, -1, -1 - 0.5 * 1.5]
    found = play(Method("nesterov", momentum=0.5), [1, 3], [3], [3], [2])
    assert found == np.cumsum(steps).tolist()


def test_nesterov_gives_a_model_with_batch_norm_the_plain_mean():
    weights, state = model(0) | {"m:statistic": np.zeros(1, "float32")}, None
    for value in (1, 2, 3):
        weights, state = combine(Method("nesterov"), weights, state, [weights | model(value)])
        assert (weights["w"].item(), state) == (value, None)


def test_nesterovs_momentum_is_at_most_three_times_the_cosine():
    start, change = {"w": np.zeros(2, "float32")}, np.array([9, 40], "float32")
    state = {"w/velocity": np.array([1, 0], "float32")}
    after, state = combine(Method("nesterov"), start, state, [{"w": change}])
    share = 3 * 9 / 41
    assert state["w/velocity"] == pytest.approx([9 + share, 40])
    assert after["w"] == pytest.approx([9 + share * (9 + share), 40 + share * 40])


ADAPTIVE = {"learning_rate": 1.0, "momentum": 0.5, "tau": 1.0}


@pytest.mark.parametrize(
    ("method", "seconds"),
    [
        (Method("fedadagrad", **ADAPTIVE), (1 + 9, 10)),
        (Method("fedadam", decay=0.75, **ADAPTIVE), (0.75 + 9 / 4, 0.75 * 3)),
        (Method("fedyogi", decay=0.75, **ADAPTIVE), (1 + 9 / 4, 3.25)),
    ],
)
def test_adaptive_methods_after_changes_of_three_and_zero(method, seconds):
    first = 1.5 / (seconds[0] ** 0.5 + 1)
    expected = [first, first + 0.75 / (seconds[1] ** 0.5 + 1)]
    assert play(method, [3], [first]) == pytest.approx(expected)


@pytest.mark.parametrize("name", METHODS)
@settings(derandomize=True, max_examples=8, deadline=None)
@given(count=st.integers(1, 8))
def test_statistics_integers_and_frozen_tensors_stay_valid(name, count):
    random = np.random.default_rng(count)

    def draw(variance):
        return {
            "0.kernel": random.normal(size=(2, 3)).astype("float32"),
            "1.gain": np.array(random.normal(), "float32"),
            "2.moving_variance:variance": np.full(3, variance, "float32"),
            "3.count": np.array(7),
            "4.kernel:frozen": np.full(2, 0.1, "float32"),
        }

    first = weights = draw(1)
    state = None
    for _ in range(3):
        # Loaded tensors are read-only, so a method that changed its arguments would raise.
        winners = (load(dump(draw(1e-9))) for _ in range(count))
        weights, state = combine(Method(name), load(dump(weights)), state, winners)
        state = state and load(dump(state))
    for key, old in first.items():
        assert isinstance(weights[key], np.ndarray)
        assert (weights[key].shape, weights[key].dtype) == (old.shape, old.dtype)
    assert weights["2.moving_variance:variance"] == pytest.approx(1e-9)
    assert weights["3.count"] == 7
    assert (weights["4.kernel:frozen"] == first["4.kernel:frozen"]).all()


@pytest.mark.parametrize("name", ["fedadam", "fedyogi"])
def test_a_stored_task_keeps_the_defaults_of_its_day(name):
    assert read_stored({"name": name}, "fedavg").momentum == 0.9
    assert read_stored(Method(name).as_stored(), "fedavg").momentum == 0.5
    assert read_stored({}, "fedavg") == Method("fedavg")


def test_fedavg_holds_one_winner_at_a_time():
    size = 1_000_000
    tracemalloc.start()
    winners = ({"w": np.full(size, value, "float32")} for value in range(21))
    after, _ = combine(Method(), {"w": np.zeros(size, "float32")}, None, winners)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert after["w"][0] == 10
    assert peak < 4.2 * 4 * size


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"name": "mean"}, "choose from nesterov, fedavg"),
        ({"name": "median", "trim": 0.1}, "median has no option 'trim'"),
        ({"name": "trimmed-mean", "trim": 0.5}, "< 0.5"),
        ({"speed": 1}, "unknown field"),
    ],
)
def test_wrong_settings_are_refused(settings, reason):
    with pytest.raises(msgspec.ValidationError, match=reason):
        msgspec.convert(settings, Method)
