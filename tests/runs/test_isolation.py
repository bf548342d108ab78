"""Promises 1 and 2: swap one miner's data, and compare the hashes of the others' models."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pocl
from experiments import blobs, models, small

NAMES = ["m1", "m2", "m3", "m4"]

RULES = {
    "inbound": {"miner": "m1", "type": "inbound", "target": "m2"},
    "outbound": {"miner": "m2", "type": "outbound", "target": ["m1"]},
    "bidirectional": {"miner": "m2", "type": "bidirectional", "target": {"country": "NL"}},
    "full": {"miner": "m2", "type": "full"},
    "partial": {"miner": "m2", "type": "partial", "segment": "zeros", "target": "m1"},
}


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    folder, numbers, played = tmp_path_factory.mktemp("isolation"), itertools.count(), {}
    own = {name: blobs(folder / f"{name}.npz", seed) for seed, name in enumerate(NAMES, 1)}
    other = dict(np.load(blobs(folder / "other.npz", 9, 60)))
    mine = dict(np.load(own["m2"]))
    # Other records of class 0, and more of them, in other places.
    zeros, rest = other["y"] == 0, mine["y"] != 0
    mixed = {key: np.concatenate([other[key][zeros], mine[key][rest]]) for key in "xy"}
    np.savez(folder / "segment.npz", **mixed)

    def run(rules, swap=None, rounds=3, judging="models", joins=()):
        key = repr((rules, swap, rounds, judging, joins))
        if key not in played:
            miners = {n: {"name": n, "data": own[n], "share_records": True} for n in NAMES}
            miners["m1"]["attributes"] = {"country": "NL"}
            miners["m2"]["segments"] = {"zeros": {"label": [0]}}
            if swap:
                miners["m2"]["data"] = folder / f"{swap}.npz"
            for name, round in zip(NAMES, joins, strict=False):
                miners[name]["joins"] = round
            experiment = small(folder, list(miners.values()), rules, rounds=rounds, judging=judging)
            experiment["task"]["winners"] = 3
            played[key] = pocl.run({**experiment, "transfers": 0}, folder / str(next(numbers)))
        return played[key]

    return run


@pytest.mark.parametrize("judging", ["records", "models"])
@pytest.mark.parametrize("until", [None, 3], ids=["indefinite", "temporary"])
@pytest.mark.parametrize(("depth", "start"), [("shallow", 1), ("deep", 3)])
@pytest.mark.parametrize("kind", RULES)
def test_an_excluded_miners_data_changes_no_bit(play, kind, depth, start, until, judging):
    rule = {**RULES[kind], "depth": depth, "from_round": start, "until_round": until}
    swap = "segment" if kind == "partial" else "other"

    def model(run, round):
        tracks = run.summary["rounds"][round - 1]["tracks"]
        return next(track["model"] for track in tracks if "m1" in track["primaries"])

    plain, swapped = (play([rule], data, 4 if until else 3, judging) for data in (None, swap))
    assert model(plain, 3) == model(swapped, 3)
    if until:
        assert model(plain, 4) != model(swapped, 4)
    controls = (play([], data, 3, judging) for data in (None, swap))
    assert len({model(control, 3) for control in controls}) == 2


@pytest.mark.parametrize("judging", ["records", "models"])
def test_a_shallow_rule_keeps_out_what_its_target_does_from_then_on(tmp_path, judging):
    @pocl.behaviour("turncoat")
    class Turncoat(pocl.Miner):
        def train(self, turn, starts):
            if turn.contest.step >= 2:
                turn.records = turn.records.take(range(9))
            return super().train(turn, starts)

    def play(behaviour):
        miners = [{"name": n, "behaviour": behaviour if n == "m2" else "honest"} for n in NAMES]
        rules = [{**RULES["inbound"], "from_round": 2}]
        experiment = small(tmp_path, miners, rules, rounds=3, winners=4, judging=judging)
        return models(pocl.run(experiment, tmp_path / behaviour))

    honest, turned = play("honest"), play("turncoat")
    assert honest["m1"] == turned["m1"]
    assert honest["m3"] != turned["m3"]


def test_two_rules_that_touch_keep_a_miner_out_as_one_would(play):
    rules = [{**RULES["inbound"], "until_round": 2}, {**RULES["inbound"], "from_round": 3}]
    plain, swapped = (models(play(rules, data))["m1"] for data in (None, "other"))
    assert plain == swapped == models(play([RULES["inbound"]]))["m1"]


@pytest.mark.parametrize("kind", RULES)
def test_a_deep_rule_of_round_four_ends_where_that_rule_from_round_one_does(play, kind):
    late, early = ({**RULES[kind], "depth": "deep", "from_round": start} for start in (4, 1))
    model = models(play([late], rounds=5))["m1"]
    assert model == models(play([early], rounds=5))["m1"]
    assert model != models(play([{**late, "depth": "shallow"}], rounds=5))["m1"]


def test_each_distinct_training_is_done_once(tmp_path):
    trainings = []

    @pocl.behaviour("counted")
    class Counted(pocl.Miner):
        def train(self, turn, starts):
            trainings.extend([(self.name, turn.contest.step)] * len(starts))
            return super().train(turn, starts)

    miners = [{"name": name, "behaviour": "counted"} for name in NAMES]
    pocl.run(small(tmp_path, miners, [RULES["inbound"]], winners=4), tmp_path / "run")
    assert [trainings.count(("m3", step)) for step in (1, 2)] == [1, 2]


@st.composite
def histories(draw):
    rules = []
    for _ in range(draw(st.integers(1, 4))):
        kind = draw(st.sampled_from(["inbound", "outbound", "bidirectional", "full"]))
        miner, target = draw(st.permutations(NAMES))[:2]
        start = draw(st.integers(1, 4))
        # m1 has to be there at the end, to have a model.
        ends = st.integers(start, 4) | st.none()
        if kind != "full" or miner != "m1":
            rules.append(
                {
                    "miner": miner,
                    "type": kind,
                    "target": None if kind == "full" else target,
                    "from_round": start,
                    "until_round": draw(ends),
                    "depth": draw(st.sampled_from(["shallow", "deep"])),
                }
            )
    return rules, tuple(draw(st.integers(1, 3)) for _ in NAMES)


@settings(max_examples=15)
@given(histories(), st.integers(1, 4), st.sampled_from(["records", "models"]))
def test_isolation_holds_through_any_history_of_rules_joins_and_withdrawals(
    play, history, start, judging
):
    rules, joins = history
    rules = [*rules, {**RULES["inbound"], "depth": "deep", "from_round": start}]
    plain, swapped = (play(rules, data, 4, judging, joins) for data in (None, "other"))
    assert models(plain)["m1"] == models(swapped)["m1"]
    for track in plain.summary["rounds"][-1]["tracks"]:
        if "m2" in track["winners"]:
            assert track["model"] != models(swapped)[track["primaries"][0]]
    assert pocl.audit(plain.folder).fault is None
