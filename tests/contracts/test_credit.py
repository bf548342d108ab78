"""Points, the line and credit, in the contracts alone."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl_chaincode.ballots import slate
from pocl_chaincode.calls import Report, Vote
from pocl_chaincode.records import Phase, SetSettings
from pocl_chaincode.tally import WHOLE, read_standings, share_out

LONG = replace(TASK, rounds=100)


class Voting(Consortium):
    """`vote(judge, candidates)` gives a ranking, and how many of it are below the line."""

    def __init__(self, vote, task=LONG, **options):
        super().__init__(**options)
        self.vote = vote
        self.submit(task)

    def ballot(self, contest, judge):
        return self.vote(judge, sorted(slate(contest, judge), key=lambda name: int(name[1:])))

    def seats(self, rounds):
        return Counter(name for _ in range(rounds) for name in self.play().round.seats)

    @property
    def credit(self):
        return {name: amount / WHOLE for name, amount in self.contest.result.credit.items()}


def by_name(judge, candidates):
    return candidates, 0


def marking(target, *judges):
    def vote(judge, candidates):
        ranking = sorted(candidates, key=lambda name: name == target)
        return ranking, int(judge in judges and target in candidates)

    return vote


def test_points_stop_at_a_third_and_become_credit():
    team = Voting(by_name, miners=4, winners=2)
    team.play()
    # Each ballot gives 1/3, 1/3 and 0. m3 is second on two of its three, and m4 on none.
    points = {s.name: s.points / WHOLE for s in read_standings(team.contest)}
    assert points == pytest.approx({"m1": 1 / 3, "m2": 1 / 3, "m3": 2 / 9, "m4": 0})
    assert team.credit == pytest.approx({"m1": -1 / 4, "m2": -1 / 4, "m3": 1 / 2, "m4": 0})


def test_seats_follow_points_in_proportion_and_under_the_papers_rules_go_to_the_top():
    assert Voting(by_name, miners=4).seats(8) == {"m1": 6, "m2": 6, "m3": 4}
    assert Voting(by_name, miners=4, protocol="paper").seats(8) == {"m1": 8, "m2": 8}


@given(st.integers(1, 12), st.lists(st.integers(0, WHOLE // 3), min_size=1, max_size=12))
def test_all_seats_are_shared_out_in_the_order_of_points_and_at_most_one_each(seats, points):
    shares = share_out(seats, dict(enumerate(points)))
    assert 0 <= min(seats, len(points)) * WHOLE - sum(shares.values()) < len(points)
    assert max(shares.values()) <= WHOLE
    for one, other in zip(shares, list(shares)[1:], strict=False):
        assert points[one] >= points[other]
        assert shares[one] >= shares[other] - 1


@pytest.mark.parametrize(
    ("miners", "judges", "is_out"),
    [(3, 1, False), (3, 2, True), (4, 2, False), (4, 3, True), (10, 6, False), (10, 7, True)],
)
def test_three_quarters_of_its_ballots_put_a_candidate_out(miners, judges, is_out):
    names = [f"m{n + 2}" for n in range(judges)]
    team = Voting(marking("m1", *names), miners=miners, winners=miners)
    assert set(team.play().round.rewards) == set(team.miners[is_out:])


def test_one_judge_cannot_put_a_candidate_out_when_the_other_is_absent():
    team = Voting(marking("m1", "m2"), miners=3, winners=3)
    team.start()
    team.reach(Phase.VOTE)
    team.step(silent={"m3"})
    team.expire()
    assert len(team.finish().round.seats) == 3


def test_a_candidate_that_is_out_loses_its_seat_whatever_its_credit_and_is_fined():
    team = Voting(by_name, miners=4)
    team.play()
    assert team.credit["m3"] == 1 / 2
    team.vote = marking("m3", "m1", "m2", "m4")
    assert "m3" not in team.play().round.seats
    assert team.credit["m3"] == 0  # An average share is 2 seats among 4.
    team.play(8)
    assert team.credit["m3"] == -3


@pytest.mark.parametrize(
    ("miners", "judges", "steps"),
    [(3, 1, 0), (3, 2, 2), (4, 1, 0), (4, 2, 1), (4, 3, 2), (5, 2, 0), (5, 3, 1)],
)
def test_where_all_have_a_seat_a_fine_is_paid_by_sitting_out(miners, judges, steps):
    team = Voting(marking("m1", *(f"m{n + 2}" for n in range(judges))), miners=miners, winners=5)
    team.play()
    team.vote = by_name
    assert ["m1" in team.play().round.seats for _ in range(3)] == [n >= steps for n in range(3)]
    assert set(team.credit.values()) == {0}


def test_if_all_who_are_not_out_are_in_debt_they_win():
    team = Voting(by_name, miners=3, winners=3)
    for target in ("m1", "m1", "m1", "m2", "m2"):
        team.vote = marking(target, *team.miners)
        team.play()
    team.vote = marking("m3", *team.miners)
    assert set(team.play().round.seats) == {"m1", "m2"}


def test_no_ballot_shows_until_all_are_sealed_and_then_none_can_change():
    team = Voting(by_name, miners=4)
    team.start()
    contest = team.reach(Phase.SEAL)
    early = Vote(1, contest.id, ("m2", "m3", "m4"))
    assert team.ask("m1", replace(early, salt="0" * 64)).code == "wrong_phase"
    assert team.reach(Phase.VOTE).ballots == {}
    for changed in (replace(early, ranking=("m3", "m2", "m4")), replace(early, below=1)):
        assert team.ask("m1", changed).code == "not_sealed"
    assert team.ask("m1", early).accepted


def test_a_judge_that_sealed_nothing_casts_nothing_and_a_copied_seal_is_of_no_use():
    team = Voting(by_name, miners=5)
    view = team.start()
    contest = team.reach(Phase.SEAL)
    own = team.answer(view, contest, "m2")
    team.do("m2", replace(own, commitment=team.answer(view, contest, "m3").commitment))
    team.step(silent={"m1"})
    team.expire()
    assert team.contest.absent == {"m1": "missed_seal"}
    assert team.ask("m1", Vote(1, contest.id, ("m2", "m3", "m4", "m5"))).code == "not_awaited"
    assert team.ask("m2", team.votes[contest.id, "m2"]).code == "not_sealed"


def test_a_line_above_half_of_a_ballot_is_refused():
    team = Voting(lambda _, candidates: (candidates, 3), miners=6)
    team.start()
    team.reach(Phase.VOTE)
    assert {(o.code, o.values["most"]) for o in team.step()} == {("bad_line", 2)}
    paper = Voting(lambda _, candidates: (candidates, 1), protocol="paper")
    paper.start()
    paper.reach(Phase.VOTE)
    assert {o.code for o in paper.step()} == {"bad_line"}


@pytest.mark.parametrize(("judging", "accepted"), [("records", True), ("models", False)])
def test_a_loser_is_disqualified_only_for_its_predictions_and_then_earns_nothing(judging, accepted):
    team = Voting(by_name, replace(LONG, judging=judging), miners=4)
    team.start()
    contest = team.reach(Phase.AGGREGATE)
    verdict = replace(team.verdict(contest), disqualified={"m3": "false predictions"})
    assert team.ask("a1", Report(1, contest.id, verdict)).accepted == accepted
    if accepted:
        assert team.credit["m3"] == -1 / 2


def test_credit_waits_while_the_papers_rules_are_played():
    team = Voting(by_name, miners=4)
    team.play()
    before = team.credit
    team.decide(SetSettings({"protocol": "paper"}))
    team.play()
    assert (team.contest.protocol, team.credit) == ("paper", before)


def test_credit_belongs_to_a_lineage_so_a_deep_rule_forgets_it():
    def credit(rule_before):
        team = Voting(by_name, miners=5)
        for round in (1, 2, 3):
            if round == rule_before:
                team.rule("m5", "inbound", "m1", depth="deep")
            view = team.play()
        tip = next(track.contest for track in view.round.tracks if "m5" in track.primaries)
        return next(contest.result.credit for contest in view.contests if contest.id == tip)

    assert credit(3) == credit(1)
    assert "m1" not in credit(3)


@settings(max_examples=12)
@given(st.integers(3, 16), st.integers(1, 16), st.randoms(use_true_random=False))
def test_any_ballots_seat_somebody_and_keep_credit_bounded(miners, winners, random):
    def vote(judge, candidates):
        liked = sorted(candidates, key=lambda name: int(name[1:]) + random.randint(0, 4))
        return liked, random.choice([0, len(liked) // 2, len(liked) // 2])

    team = Voting(vote, miners=miners, winners=winners)
    for _ in range(6):
        seats = team.play().round.seats
        standing = [each.name for each in read_standings(team.contest) if not each.is_out]
        assert 0 < len(seats) <= len(standing)
        if miners > winners:
            assert len(seats) == min(winners, len(standing))
            assert sum(team.credit[name] for name in standing) == pytest.approx(0, abs=1e-5)
        assert max(map(abs, team.credit.values())) <= 3


def test_with_committees_seats_still_follow_merit_in_proportion():
    """All judges agree, and the better half of 30 share nearly all seats evenly."""
    seats = Voting(by_name, miners=30, winners=5).seats(24)
    best, worst = ([seats[f"m{n}"] for n in part] for part in (range(1, 11), range(28, 31)))
    assert min(best) >= 5
    assert max(best) <= 6
    assert sum(worst) <= 2
