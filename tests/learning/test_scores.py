import math

import numpy as np
import pytest
from learning_cases import numbers

from pocl_learning.scores import loss, metrics

LABELS = np.array([0, 1], "int32")


def test_classes_are_scored_by_cross_entropy_and_accuracy():
    scores = metrics(numbers(classes=2), np.array([[0.75, 0.25], [0.75, 0.25]]), LABELS)
    assert scores == pytest.approx({"loss": -math.log(0.75 * 0.25) / 2, "accuracy": 0.5})


def test_targets_are_scored_in_their_own_units():
    scores = metrics(numbers(classes=0), np.array([2.0, 8.0]), np.array([0.0, 10.0]))
    assert scores == pytest.approx({"loss": 4, "rmse": 2, "r2": 1 - 4 / 25})


def test_one_confident_miss_has_a_finite_cost():
    assert loss(numbers(classes=2), np.eye(2)[[0, 0]], LABELS) == pytest.approx(math.log(1e7) / 2)


def test_padding_probabilities_within_the_tolerance_gains_nothing():
    even = np.full((2, 2), 0.5)
    assert loss(numbers(classes=2), even * 1.0009, LABELS) == pytest.approx(math.log(2))


@pytest.mark.parametrize(
    "predictions",
    [
        np.ones((2, 2)),
        np.array([[2.0, -1.0], [0, 1]]),
        np.array([[np.nan, 1], [0, 1]]),
        np.array([[np.inf, 1], [0, 1]]),
        np.eye(2)[:1],
        np.eye(3)[:2],
        np.eye(2, dtype=int),
        np.array(1.0),
    ],
)
def test_what_is_not_a_probability_for_each_class_loses(predictions):
    assert metrics(numbers(classes=2), predictions, LABELS) == {"loss": math.inf, "accuracy": 0}


@pytest.mark.parametrize("predictions", [[1, np.nan], [[0.0], [1.0]], [1e300, 0]])
def test_what_is_not_a_number_for_each_record_loses(predictions):
    assert loss(numbers(classes=0), np.array(predictions), np.zeros(2, "float32")) == math.inf
