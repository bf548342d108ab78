"""Each behaviour against the real miners, aggregator and contracts, on the digits."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pocl
from pocl.behaviours import BEHAVIOURS
from pocl_chaincode.tables import CONTEST
from pocl_chaincode.tally import tally
from pocl_learning.trainer import Trained
from pocl_learning.weights import packing
from pocl_learning.weights.clipping import contribution
from pocl_ledger.embedded import EmbeddedLedger
from pocl_miner.miner import Miner

DISHONEST = [name for name in BEHAVIOURS if name != "honest"]


class Played:
    """A run whose first miners, m1 onwards, have these behaviours, and the rest are honest."""

    def __init__(self, folder, *behaviours, miners=6, data=None, **task):
        kinds = [*behaviours, *["honest"] * (miners - len(behaviours))]
        experiment = {
            "task": {"rounds": 2, "winners": 3, "deadline": 0.1, "learning_rate": 0.003, **task},
            "data": data or {"source": "digits"},
            "miners": [{"name": f"m{n + 1}", "behaviour": kind} for n, kind in enumerate(kinds)],
            "transfers": 0,
        }
        self.run = pocl.run(experiment, folder)
        self.miners = self.run.summary["miners"]
        with EmbeddedLedger(folder / "ledger.sqlite") as ledger:
            self.contests = list(ledger.rows(CONTEST).values())

    def load(self, digest):
        return packing.load((self.run.folder / "artifacts" / digest).read_bytes())

    def share(self, name, what="reward"):
        return self.miners[name][what] / sum(miner[what] for miner in self.miners.values())


@pytest.fixture
def play(tmp_path_factory):
    return lambda *kinds, **options: Played(tmp_path_factory.mktemp("run") / "r", *kinds, **options)


@pytest.mark.parametrize("protocol", ["pocl", "paper"])
@pytest.mark.parametrize("judging", ["records", "models"])
def test_all_behaviours_at_once_play_every_round_and_repeat_exactly(play, protocol, judging):
    first, second = (
        play(*DISHONEST, "bloc", miners=22, protocol=protocol, judging=judging) for _ in "ab"
    )
    assert first.miners == second.miners
    assert [contest.phase for contest in first.contests] == ["done", "done"]
    absent = {f"m{DISHONEST.index('silent') + 1}": "missed_propose"}
    if judging == "models":
        absent[f"m{DISHONEST.index('copier') + 1}"] = "missed_reveal"
    assert [contest.absent for contest in first.contests] == [absent, absent]


def test_all_behaviours_play_a_regression(play, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
    np.savez(tmp_path / "line.npz", x=x, y=x.sum(axis=1))
    data = {"source": tmp_path / "line.npz"}
    played = play(*DISHONEST, miners=20, data=data, judging="records")
    assert "rmse" in played.miners["m1"]["metrics"]
    assert {name for c in played.contests for name in c.absent} == {f"m{len(DISHONEST)}"}


@pytest.mark.parametrize("name", ["knn", "noise", "copier"])
def test_predictions_that_are_not_the_weights_own_win_seats_only_under_the_papers_rules(play, name):
    assert play(name, protocol="paper", winners=5).miners["m1"]["wins"] > 0
    played = play(name, winners=5)
    assert played.miners["m1"]["wins"] == 0
    reasons = [c.verdict.disqualified.get("m1", "") for c in played.contests]
    assert any("do not give the predictions" in reason for reason in reasons)


@pytest.mark.parametrize("name", ["inflate", "rescale", "pad"])
def test_a_swollen_update_raises_a_seats_pay_only_under_the_papers_rules(play, name):
    # With a seat for everyone, pay is all that differs, and an equal share is a sixth.
    assert play(name, protocol="paper", winners=6).share("m1") > 1.3 / 6
    assert play(name, winners=6).share("m1") < 1.1 / 6


def test_rescaling_changes_no_answer(play):
    def logits(name):
        played = play(name, protocol="paper", rounds=1)
        w1, b1, w2, b2 = played.load(played.contests[0].proposals["m1"].weights).values()
        return np.maximum(load_digits().data[:20] @ w1 + b1, 0) @ w2 + b2

    np.testing.assert_allclose(logits("rescale"), logits("honest"), atol=1e-4)


def test_a_free_rider_hands_in_the_last_step_again(play):
    played = play("free-rider", protocol="paper")
    first, second = played.contests
    before, now = played.load(first.base.weights), played.load(second.base.weights)
    for key, tensor in played.load(second.proposals["m1"].weights).items():
        np.testing.assert_allclose(tensor, 2 * now[key] - before[key], atol=1e-6)


def test_a_label_flipper_answers_one_for_zero(play):
    played = play("label-flip", protocol="paper", rounds=1, miners=3, epochs=10)
    proposals = played.contests[0].proposals
    flipped, honest = (played.load(proposals[m].predictions)["m3"].argmax(1) for m in ("m1", "m2"))
    assert set(flipped[honest == 0]) == {1}
    assert (flipped == honest)[honest > 1].mean() > 0.7


def test_a_bloc_puts_its_members_first_and_gains_seats_under_the_papers_rules(play):
    options = {"rounds": 4, "protocol": "paper"}
    honest, played = play(**options), play("bloc", "bloc", **options)
    assert {(c.ballots["m1"][0], c.ballots["m2"][0]) for c in played.contests} == {("m2", "m1")}

    def seats(run):
        return run.miners["m1"]["wins"] + run.miners["m2"]["wins"]

    assert seats(played) > seats(honest)


@pytest.mark.parametrize("name", ["bloc", "line-bloc"])
def test_a_bloc_of_four_takes_little_more_than_its_share_of_seats(play, name):
    played = play(*[name] * 4, miners=10, winners=5, rounds=8)
    assert sum(played.share(f"m{n}", "wins") for n in range(1, 5)) <= 1.25 * 4 / 10
    if name != "bloc":
        assert {c.lines[f"m{n}"] for c in played.contests for n in range(1, 5)} == {4}


@pytest.mark.parametrize("judging", ["records", "models"])
@pytest.mark.parametrize("miners", [3, 4, 13])
@pytest.mark.parametrize("name", ["free-rider", "noise", "reverse"])
def test_who_hands_in_no_work_gets_no_seat_even_where_there_is_one_for_all(
    play, name, miners, judging
):
    played = play(name, miners=miners, winners=miners, rounds=3, judging=judging)
    wins = [miner["wins"] for miner in played.miners.values()]
    assert wins == [0, *[3] * (miners - 1)]


def test_a_small_site_is_not_taken_for_an_idle_one(tmp_path):
    miners = [{"name": f"m{n}", "share": 12 if n else 1} for n in range(4)]
    run = pocl.run({"task": {"rounds": 4}, "miners": miners}, tmp_path / "run")
    assert run.summary["miners"]["m0"]["wins"] == 4


def test_a_loser_cannot_earn_credit_with_false_predictions(play):
    played = play("noise", miners=6, winners=1, rounds=3)
    assert [list(c.verdict.disqualified) for c in played.contests] == [["m1"]] * 3
    assert any(tally(c).index("m1") > 0 for c in played.contests)
    assert played.contests[-1].result.credit["m1"] < 0
    assert pocl.audit(played.run.folder).passed


def test_old_steps_replays_a_step_before_the_last(play):
    played = play("old-steps", protocol="paper", rounds=3)
    first, second, third = (played.load(c.base.weights) for c in played.contests)
    for key, tensor in played.load(played.contests[2].proposals["m1"].weights).items():
        np.testing.assert_allclose(tensor, third[key] + second[key] - first[key], atol=1e-6)


def test_a_candidate_is_judged_on_half_of_its_clipped_update(play):
    seen = {}

    @pocl.behaviour("watched")
    class Watched(Miner):
        def predict(self, turn, weights, papers):
            seen.update(weights)
            return super().predict(turn, weights, papers)

    played = play("watched", rounds=1, winners=3)
    del BEHAVIOURS["watched"]
    (contest,) = played.contests
    start, proposal = played.load(contest.base.weights), contest.proposals["m1"]
    own = played.load(proposal.weights)
    assert proposal.contribution == round(contribution(own, start) * 1e9)
    for at, key in enumerate(start):
        median = np.median([entry.norms[at] for entry in contest.proposals.values()])
        part = min(1, median / proposal.norms[at]) / 2
        np.testing.assert_allclose(
            seen[key] - start[key], (own[key] - start[key]) * part, atol=1e-6
        )


def test_predictions_polished_by_half_a_percent_are_caught(play, monkeypatch):
    class Polisher(Miner):
        def predict(self, turn, weights, papers):
            answers = super().predict(turn, weights, papers)
            polished = {
                j: p * (1 + 0.005 * (p == p.max(1, keepdims=True))) for j, p in answers.items()
            }
            return {j: (p / p.sum(1, keepdims=True)).astype("f4") for j, p in polished.items()}

    monkeypatch.setitem(BEHAVIOURS, "polisher", Polisher)
    (contest,) = play("polisher", rounds=1, winners=6).contests
    assert list(contest.verdict.disqualified) == ["m1"]


def test_a_miner_whose_training_diverged_declines(play, monkeypatch):
    class Unstable(Miner):
        def train(self, turn, starts):
            return [Trained(start, None, diverged=True) for start in starts]

    monkeypatch.setitem(BEHAVIOURS, "unstable", Unstable)
    (contest,) = play("unstable", rounds=1).contests
    assert contest.absent == {"m1": "its training diverged"}


def test_a_mistaken_behaviour_is_refused(play):
    with pytest.raises(pocl.BadInput, match=r"(?s)miners\[0\].behaviour.*free-rider"):
        play("freerider")
    with pytest.raises(pocl.BadInput, match="subclass"):
        pocl.behaviour("odd")(dict)
