import pytest
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl_chaincode.ballots import committee, slate
from pocl_chaincode.calls import (
    CancelTask,
    ClosePhase,
    Decline,
    Propose,
    Report,
    Reveal,
    StartRound,
    Vote,
)
from pocl_chaincode.encoding import BILLION, MONEY, digest
from pocl_chaincode.records import Phase, Stopping, Verdict
from pocl_chaincode.rewards import calculate_bounds
from pocl_chaincode.tables import OUTCOME, PROGRESS
from pocl_chaincode.tally import tally

BY_RECORDS = replace(TASK, judging="records")


def refused(team, name, body):
    """The reason, once it is known that nothing but the call's own outcome was written."""
    before = dict(team.ledger.state)
    outcome = team.ask(name, body)
    assert outcome.status == "refused"
    assert {k for k, v in team.ledger.state.items() if before.get(k) != v} == {
        OUTCOME.key(outcome.id)
    }
    return outcome.note


@pytest.mark.parametrize(
    ("task", "phases"),
    [
        (TASK, ["propose", "reveal", "vote", "aggregate"]),
        (BY_RECORDS, ["propose", "reveal", "predict", "vote", "aggregate"]),
    ],
)
def test_each_phase_closes_as_soon_as_all_have_answered(task, phases):
    team = Consortium().submit(task)
    team.start()
    seen = []
    while team.view.head.open:
        seen.append(team.contest.phase)
        team.step()
    assert seen == phases
    assert team.view.round.tracks[0].winners == ("m1", "m2")


def test_pay_is_the_rate_times_the_contribution():
    team = Consortium().submit()
    assert team.play().round.rewards == {"m1": MONEY, "m2": MONEY}  # 100 × 0.01
    assert team.balances()["m1"] == MONEY


def test_the_bound_is_the_median_norm_for_each_tensor():
    assert calculate_bounds([(2, 10), (4, 0), (1000, 20)]) == (4, 10)
    assert calculate_bounds([(2,), (6,)]) == (4,)


def test_borda_count_can_overrule_first_places():
    team = Consortium().submit()
    team.start()
    ballots = {
        "m1": ("m2", "m3", "m4"),
        "m2": ("m1", "m3", "m4"),
        "m3": ("m4", "m2", "m1"),
        "m4": ("m3", "m2", "m1"),
    }
    contest = replace(team.reach(Phase.VOTE), ballots=ballots)
    ranking = tally(contest)
    assert set(ranking[:2]) == {"m2", "m3"}  # 2+1+1 and 1+1+2, against 2+0+0 twice
    assert ranking[:2] == [name for name in contest.candidates if name in ("m2", "m3")]


def test_above_eleven_proposers_each_has_ten_judges_and_judges_ten():
    team = Consortium(miners=30).submit()
    team.start()
    contest = team.reach(Phase.VOTE)
    for name in team.miners:
        assert len(set(committee(contest, name)) - {name}) == 10
        assert set(slate(contest, name)) == {
            m for m in team.miners if name in committee(contest, m)
        }


def test_a_silent_miner_costs_one_deadline():
    team = Consortium().submit(BY_RECORDS)
    team.start()
    team.step(silent={"m1"})
    assert team.ask("w2", ClosePhase(1, team.contest.id, Phase.PROPOSE)).status == "busy"
    team.expire()
    view = team.finish()
    assert view.round.settled == 3_600_000
    assert view.round.tracks[0].winners == ("m2", "m3")
    assert view.contests[0].absent == {"m1": "missed_propose"}


@pytest.mark.parametrize("phase", [Phase.PROPOSE, Phase.REVEAL, Phase.PREDICT])
def test_nobody_waits_for_a_miner_that_declines_and_it_cannot_win(phase):
    team = Consortium().submit(BY_RECORDS)
    team.start()
    team.do("m1", Decline(1, team.reach(phase).id, "busy"))
    assert team.finish().round.tracks[0].winners == ("m2", "m3")


def test_with_two_proposers_both_win_unpaid():
    view = Consortium(miners=2, winners=1).submit().play()
    assert set(view.round.tracks[0].winners) == {"m1", "m2"}
    assert view.round.rewards == {}


def test_bad_calls_are_refused_with_their_reason_and_change_nothing():
    team = Consortium().submit()
    view = team.start()
    contest = team.contest.id
    proposal = team.answer(view, team.contest, "m1")
    assert "wrong role" in refused(team, "w1", proposal)
    assert "wrong role" in refused(team, "m1", StartRound(2))
    assert "still open" in refused(team, "g2", StartRound(2))
    assert "wrong phase" in refused(team, "m1", Vote(1, contest, ("m2", "m3", "m4")))
    assert "2 tensors" in refused(team, "m1", replace(proposal, norms=(1,)))
    assert "no contest" in refused(team, "m1", replace(proposal, block=2))
    team.do("m1", proposal)
    assert "answered already" in refused(team, "m1", proposal)
    team.reach(Phase.REVEAL)
    assert "committed" in refused(team, "m1", Reveal(1, contest, digest("other weights")))
    team.reach(Phase.VOTE)
    for ballot in (("m2", "m3"), ("m2", "m2", "m3"), ("m1", "m2", "m3"), ("m2", "m3", "m4", "m4")):
        assert "malformed ballot" in refused(team, "m1", Vote(1, contest, ballot))


def test_a_copied_commitment_cannot_be_revealed():
    team = Consortium().submit()
    view = team.start()
    team.do("m4", team.answer(view, team.contest, "m1"))
    contest = team.reach(Phase.REVEAL)
    assert "committed" in refused(team, "m4", team.answer(view, contest, "m1"))


def test_the_next_in_line_moves_up_for_a_disqualified_miner():
    team = Consortium().submit()
    team.start()
    contest = team.reach(Phase.AGGREGATE)
    verdict = replace(team.verdict(contest), winners=("m2", "m3"))
    assert "the winners are m1, m2" in refused(team, "a1", Report(1, contest.id, verdict))
    for smeared in ("m4", "nobody"):
        extra = replace(verdict, disqualified={"m1": "bad", smeared: "bad"})
        assert "not in line" in refused(team, "a1", Report(1, contest.id, extra))
    team.do("a1", Report(1, contest.id, replace(verdict, disqualified={"m1": "bad norms"})))
    assert set(team.view.round.rewards) == {"m2", "m3"}


@pytest.mark.parametrize(
    "lie", [{"model": digest("lie")}, {"contributions": (1, 1)}, {"metrics": {"loss": 1}}, None]
)
def test_one_of_three_aggregators_that_lies_or_is_down_changes_nothing(lie):
    honest = Consortium(aggregators=3).submit().play().round
    team = Consortium(aggregators=3).submit()
    team.start()
    contest = team.reach(Phase.AGGREGATE)
    if lie:
        team.do("a1", Report(1, contest.id, replace(team.verdict(contest), **lie)))
    team.step(silent={"a1"})
    assert team.view.round == honest


def test_aggregators_that_differ_only_in_metrics_settle_on_the_median():
    team = Consortium(aggregators=3).submit()
    team.start()
    contest = team.reach(Phase.AGGREGATE)
    for name, loss in (("a1", 0), ("a2", 101), ("a3", 100)):
        team.do(name, Report(1, contest.id, replace(team.verdict(contest), metrics={"loss": loss})))
    assert team.view.round.tracks[0].metrics == {"loss": 100}


def test_a_contest_without_a_majority_is_void_and_played_again():
    team = Consortium(aggregators=3).submit()
    team.start()
    void = team.reach(Phase.AGGREGATE).id
    team.step(silent={"a2", "a3"})
    team.expire()
    (track,) = team.view.round.tracks
    assert (track.void, track.model, team.view.round.rewards) == (True, TASK.weights, {})
    view = team.play()
    assert (view.contests[0].id, view.round.number, view.round.tracks[0].step) == (void, 1, 1)
    assert view.round.rewards == {"m1": MONEY, "m2": MONEY}


def test_a_void_last_round_is_played_again():
    team = Consortium().submit(replace(TASK, rounds=1))
    team.start()
    team.expire()
    assert team.view.head.queue == ("t",)
    view = team.play()
    assert (view.round.tracks[0].step, view.head.queue) == (1, ())


def test_no_survivor_voids_the_contest():
    team = Consortium().submit()
    team.start()
    contest = team.reach(Phase.AGGREGATE)
    team.do("a1", Report(1, contest.id, Verdict(None, disqualified=dict.fromkeys(team.miners, ""))))
    assert team.contest.reason == "no_survivor"


def test_tasks_run_in_turn_and_a_cancelled_one_ends_its_round():
    team = Consortium().submit().submit(replace(TASK, name="next"))
    team.start()
    team.do("requester", CancelTask("t"))
    assert not team.view.head.open
    assert team.ledger.need(PROGRESS, "t").status == "cancelled"
    round = team.play().round
    assert (round.task, round.number, round.block) == ("next", 1, 2)


def test_a_task_stops_once_its_loss_has_stalled():
    stopping = Stopping("loss", threshold=5, patience=2)
    team = Consortium().submit(replace(TASK, rounds=9, stopping=stopping, test_set=digest("x")))
    for loss in (100, 97, 80, 79, 76):
        team.start()
        contest = team.reach(Phase.AGGREGATE)
        team.do(
            "a1",
            Report(
                team.view.round.block,
                contest.id,
                replace(team.verdict(contest), metrics={"loss": loss}),
            ),
        )
    assert team.ledger.need(PROGRESS, "t").status == "finished"


def test_a_clique_cannot_raise_its_pay_in_a_track_of_its_own():
    class Greedy(Consortium):
        def answer(self, view, contest, name):
            body = super().answer(view, contest, name)
            if len(contest.roster) == 3 and isinstance(body, Propose):
                return replace(body, norms=(1000 * BILLION,) * 2)
            if len(contest.roster) == 3 and isinstance(body, Report):
                return replace(body, verdict=replace(body.verdict, contributions=(10**12,) * 2))
            return body

    team = Greedy(miners=8).submit()
    for name in ("m6", "m7", "m8"):
        team.rule(name, "inbound", "m1", "m2", "m3", "m4", "m5")
    # The round's bounds are 1, so Eq. 1 is at most (1 / √4 + 1 / √1) / 2 = 0.75.
    assert 0 < team.play().round.rewards["m6"] <= 100 * 0.75 * 3 / 8 * MONEY


def test_tracks_from_one_model_reveal_together():
    team = Consortium().submit()
    team.rule("m1", "inbound", "m4")
    team.start()
    team.step(silent={"m4"})
    assert [contest.phase for contest in team.view.contests] == ["propose", "propose"]
    team.step()
    assert [contest.phase for contest in team.view.contests] == ["reveal", "reveal"]
