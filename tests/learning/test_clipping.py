import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocl_learning.errors import BadInput
from pocl_learning.weights.clipping import check_update, clip, contribution, distance, update_norms

BEFORE = {"a": np.ones(2, "float32"), "b": np.zeros(1, "float32")}
AFTER = {"b": np.array([2], "float32"), "a": np.array([4, -3], "float32")}
NORMS = (5 * 10**9, 2 * 10**9)


def test_norms_are_billionths_in_the_order_of_the_keys():
    assert update_norms(AFTER, dict(reversed(BEFORE.items()))) == NORMS


def test_the_least_change_has_a_norm():
    assert update_norms({"a": np.array([1e-20])}, {"a": np.zeros(1)}) == (1,)


def test_contribution_is_the_mean_over_tensors_of_mean_absolute_change():
    assert contribution(AFTER, BEFORE) == 2.75  # (3.5 + 2) / 2


def test_distance_is_relative_to_the_whole_model():
    assert distance(AFTER, BEFORE) == pytest.approx((29 / 2) ** 0.5)
    assert distance({"a": np.array([3.0])}, {"a": np.zeros(1)}) == 3


def test_only_tensors_past_their_bound_are_clipped():
    clipped = clip(AFTER, BEFORE, NORMS, (25 * 10**8, 2 * 10**9))
    np.testing.assert_array_equal(clipped["a"], np.array([2.5, -1], "float32"), strict=True)
    assert clipped["b"] is AFTER["b"]


def test_a_clipped_integer_stays_a_whole_scalar():
    clipped = clip({"n": np.array(10)}, {"n": np.array(0)}, [10**10], [26 * 10**8])
    np.testing.assert_array_equal(clipped["n"], np.array(3), strict=True)


@pytest.mark.parametrize(
    ("after", "declared", "reason"),
    [
        ({"a": AFTER["a"]}, NORMS, "b is missing"),
        ({**AFTER, "c": AFTER["a"]}, NORMS, "c is missing or extra"),
        ({**AFTER, "b": np.ones((1, 1), "float32")}, NORMS, r"b is float32 \(1, 1\)"),
        ({**AFTER, "b": np.array([2.0])}, NORMS, "b is float64"),
        ({**AFTER, "b": np.array([np.nan], "float32")}, NORMS, "not finite"),
        ({**AFTER, "b": np.array([-np.inf], "float32")}, NORMS, "not finite"),
        (AFTER, NORMS[:1], "1 norms for 2"),
        (AFTER, (NORMS[0], NORMS[1] - 1), "not the declared"),
    ],
)
def test_a_wrong_update_is_refused_with_its_reason(after, declared, reason):
    check_update(AFTER, BEFORE, NORMS)
    with pytest.raises(BadInput, match=reason):
        check_update(after, BEFORE, declared)


@pytest.mark.parametrize(("key", "reason"), [("a:frozen", "frozen"), ("a:variance", "negative")])
def test_a_tensor_must_keep_to_its_role(key, reason):
    with pytest.raises(BadInput, match=reason):
        check_update({key: -np.ones(1)}, {key: np.ones(1)}, [2 * 10**9])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 100_000), st.integers(0, 10**12))
def test_a_clipped_update_has_the_smaller_of_its_norm_and_its_bound(size, bound):
    old, new = np.random.default_rng(size).normal(size=(2, size)).astype("float32")
    norms = update_norms({"a": new}, {"a": old})
    clipped = clip({"a": new}, {"a": old}, norms, [bound])["a"]
    expected = min(np.linalg.norm(new.astype(float) - old), bound / 1e9)
    assert np.linalg.norm(clipped.astype(float) - old) == pytest.approx(expected, abs=1e-4)


def test_measuring_a_large_model_takes_little_memory():
    before, after = {"a": np.zeros(5_000_000, "float32")}, {"a": np.ones(5_000_000, "float32")}
    tracemalloc.start()
    check_update(after, before, update_norms(after, before))
    contribution(after, before), distance(after, before)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
