"""What a judge sees, and where it draws its line."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocl_learning.line import Mark, mark_candidates, measure_size
from pocl_learning.weights.clipping import without_last_step


def model(*values, key="0.kernel"):
    return {key: np.array(values, "float32")}


def test_only_the_part_of_an_update_that_goes_on_as_the_last_step_did_is_taken_out():
    previous, start = model(0, 1), model(2, 1)
    assert without_last_step(model(5, 4), start, previous)["0.kernel"].tolist() == [2, 4]
    assert without_last_step(model(1, 4), start, previous)["0.kernel"].tolist() == [1, 4]
    assert without_last_step(model(5, 4), start, start)["0.kernel"].tolist() == [5, 4]


def test_a_variance_is_judged_as_it_is_and_so_stays_positive():
    models = [model(value, key="0.v:variance") for value in (0.1, 1, 2)]
    assert without_last_step(*models) == models[0]


@given(st.integers(0, 100), st.sampled_from([3, 40_000, 70_000]))
def test_what_is_left_is_the_residual_of_least_squares(seed, size):
    previous, step, noise = np.random.default_rng(seed).normal(size=(3, size)).astype("float32")
    start, update = previous + step, noise / 10 + 2 * step
    left = without_last_step(*({"w": w} for w in (start + update, start, previous)))["w"] - start
    share = max(0, np.linalg.lstsq(step[:, None].astype(float), update, rcond=None)[0][0])
    np.testing.assert_allclose(left, update - share * step, atol=1e-5)


def marks(sizes=None, **gains):
    sizes = dict.fromkeys(gains, 1.0) | (sizes or {})
    found = mark_candidates({name: np.array(each, float) for name, each in gains.items()}, sizes)
    return {name: mark for name, mark in found.items() if mark != Mark.FAIR}


def test_while_all_gain_the_line_is_at_a_quarter_of_the_median():
    fair = {"a": [4, 4], "b": [4, 4], "c": [5, 5]}
    assert marks(**fair, d=[5, -2.9]) == {}
    assert marks(**fair, d=[5, -3.1]) == {"d": Mark.HARMFUL}


def test_when_honest_updates_gain_nothing_only_idle_and_much_worse_ones_are_marked():
    honest = {"a": [4, -5], "b": [-4, 3], "c": [5, -4], "d": [3, -4]}
    assert marks(**honest, noise=[0.5, 0.4], bad=[-5, -5], broken=[-np.inf] * 2) == {
        "noise": Mark.IDLE,
        "bad": Mark.HARMFUL,
        "broken": Mark.INVALID,
    }


def test_a_small_update_is_marked_for_its_size():
    gains = {"a": [4, 4], "b": [4, 4], "c": [5, 5], "small": [0.4, 0.4]}
    assert marks(**gains) == {"small": Mark.IDLE}
    assert marks({"small": 0.1}, **gains) == {}
    assert marks({"small": 0}, **gains) == {"small": Mark.IDLE}
    assert measure_size([1, 9, 0], [4, 3, 0]) == pytest.approx((1 / 4 + 1) / 2)
