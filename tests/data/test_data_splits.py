import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocl_learning.data.records import Records
from pocl_learning.data.splits import deal, hold_out
from pocl_learning.errors import BadInput

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**64 - 1)
DEFAULTS = {"split": "iid", "alpha": 1.0, "samples": None, "validation": 0.1, "seed": 0}


def numbered(count, engines=None):
    numbers = np.arange(count, dtype=np.int32)
    return Records(numbers, numbers % 10, None if engines is None else numbers % engines)


def dealt(records, shares, **options):
    names = [(f"m{at}", share) for at, share in enumerate(shares)]
    return list(deal(records, names, **DEFAULTS | options).values())


@quick
@given(
    st.lists(st.floats(0.01, 100), min_size=1, max_size=8),
    st.integers(8, 300),
    st.sampled_from(["iid", "dirichlet"]),
    st.sampled_from([1e-6, 0.5, 1e6]),
    seeds,
)
def test_every_record_goes_to_one_miner_and_nobody_gets_none(shares, count, split, alpha, seed):
    hands = dealt(numbered(count), shares, split=split, alpha=alpha, seed=seed)
    assert sorted(np.concatenate([hand.x for hand in hands])) == list(range(count))
    assert all(map(len, hands))


def test_records_follow_shares_and_the_seed():
    assert [len(hand) for hand in dealt(numbered(100), [4, 16, 5])] == [16, 64, 20]
    first, again, other = (dealt(numbered(100), [1, 1], seed=s)[0].x.tolist() for s in (1, 1, 2))
    assert first == again != other


@quick
@given(st.integers(1, 60), st.floats(0, 0.9), seeds, st.sampled_from([None, 8]))
def test_samples_are_what_is_left_to_train_on(samples, validation, seed, engines):
    hands = dealt(numbered(4000, engines), [1, 3], samples=samples, validation=validation)
    assert [len(hold_out(hand, validation, seed)[0]) for hand in hands] == [samples, 3 * samples]


def test_too_few_records_are_refused():
    with pytest.raises(BadInput, match=r"takes 200 records.*has 199"):
        dealt(numbered(199), [1, 1], samples=90)
    with pytest.raises(BadInput, match="2 engines to deal to 3 miners"):
        dealt(numbered(99, engines=2), [1, 1, 1])


def test_a_small_alpha_skews_the_classes_and_a_large_one_does_not():
    def commonest(alpha):
        hands = dealt(numbered(20_000), [1] * 10, split="dirichlet", alpha=alpha, samples=200)
        return np.mean([np.bincount(hand.y).max() / len(hand) for hand in hands])

    assert commonest(0.05) > 0.6
    assert commonest(1000) < 0.2


def test_engines_are_dealt_whole_and_at_most_one_is_split_for_validation():
    small, large = dealt(numbered(400, engines=20), [1, 3])
    assert (len(set(small.engines)), len(set(large.engines)), len(small)) == (5, 15, 100)
    train, validation = hold_out(large, 0.3, 0)
    assert len(set(train.engines) & set(validation.engines)) == 1


@quick
@given(st.integers(0, 50), st.floats(0, 0.99), seeds)
def test_holding_out_loses_nothing_and_leaves_something_to_train_on(count, validation, seed):
    train, held = hold_out(numbered(count), validation, seed)
    assert sorted([*train.x, *held.x]) == list(range(count))
    assert len(train) or not count
