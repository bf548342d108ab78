"""Rounds that go nowhere: who is waited for, what counts, and what it costs."""

import pytest
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl_admin.clock import start_round
from pocl_chaincode.calls import CancelTask, ClosePhase, Decline, ResumeTask
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Phase, Remove, SetSettings
from pocl_chaincode.tables import CONTEST, PROGRESS, ROUND, contest_row
from pocl_ledger.lineages import find_block, find_primary
from pocl_ledger.members import read_current_miners
from pocl_service.wording import explain_pause

LONG = replace(TASK, rounds=200)


def decline(team, names, **options):
    view = team.view
    for contest in view.open_contests:
        for name in set(contest.waiting) & set(names):
            team.do(name, Decline(view.round.block, contest.id, "no disk", **options))


def play_void(team, rounds=1):
    for _ in range(rounds):
        team.start()
        decline(team, team.miners)


def progress(team, task="t"):
    return team.ledger.need(PROGRESS, task)


def test_a_void_round_does_not_count():
    team = Consortium().submit()
    for _ in range(3):
        play_void(team, 2)
        view = team.play()
    assert (progress(team).status, progress(team).round, view.round.block) == ("finished", 3, 9)
    earned = [team.balances().get(name, 0) for name in team.miners]
    assert (view.round.tracks[0].step, earned) == (3, [2 * MONEY, 2 * MONEY, 2 * MONEY, 0])
    assert [find_block(team.ledger, "t", number) for number in (1, 2, 3)] == [3, 6, 9]


def test_three_void_rounds_pause_a_task_with_its_cause_and_let_the_next_one_run():
    team = Consortium().submit().submit(replace(TASK, name="next", rounds=1))
    team.play()
    play_void(team, 3)
    assert (progress(team).status, progress(team).round) == ("paused", 1)
    cause = explain_pause(team.ledger, progress(team))
    assert cause.startswith("nobody proposed a model (") and cause.endswith(": no disk)")
    assert team.play().round.task == "next"

    assert "wrong role" in team.ask("m1", ResumeTask("t")).note
    team.do("requester", ResumeTask("t"))
    assert "not paused" in team.ask("requester", ResumeTask("t")).note
    assert team.play(2).round.tracks[0].step == 3
    assert (progress(team).status, progress(team).blocks) == ("finished", [1, 2, 3, 4, 6, 7])


def test_a_paused_task_can_be_cancelled():
    team = Consortium().submit()
    play_void(team, 3)
    team.do("g2", CancelTask("t"))
    assert (progress(team).status, progress(team).cause) == ("cancelled", "")
    assert not team.ask("g2", ResumeTask("t")).accepted


@pytest.mark.parametrize("phase", [Phase.PROPOSE, Phase.REVEAL, Phase.PREDICT, Phase.VOTE])
@pytest.mark.parametrize(("absent", "is_void"), [(2, False), (3, True)])
def test_a_contest_that_more_than_half_have_left_is_void(phase, absent, is_void):
    team = Consortium(miners=5).submit(replace(TASK, judging="records"))
    team.start()
    team.reach(phase)
    decline(team, team.miners[:absent])
    (track,) = team.finish().round.tracks
    assert (track.void, track.model == TASK.weights) == (is_void, is_void)


def test_miners_without_data_for_a_task_are_not_counted_unless_they_have_trained_it():
    team = Consortium(miners=7).submit()
    team.start()
    decline(team, team.miners[3:], sits_out=True)
    assert team.finish().round.tracks[0].step == 1
    team.start()
    decline(team, team.miners[1:], sits_out=True)
    assert team.finish().contests[0].reason == "most_absent"


def play_without_the_track_of_m4(team):
    view = team.start()
    (stuck,) = (contest for contest in view.contests if list(contest.roster) == ["m4"])
    team.do("m4", Decline(view.round.block, stuck.id))
    return team.finish().round


def test_a_track_that_stays_void_holds_up_no_other_and_its_records_do_not_grow():
    team = Consortium().submit(replace(TASK, rounds=30))
    team.rule("m4", "inbound", "m1", "m2", "m3")
    sizes = []
    for _ in range(30):
        round = play_without_the_track_of_m4(team)
        rows = team.ledger.read([ROUND.key(round.block)], [CONTEST.key(contest_row(round.block))])
        sizes.append(sum(map(len, rows.values())))
    assert [find_primary(round, name).step for name in ("m1", "m4")] == [30, 0]
    assert sizes[-1] < 1.05 * sizes[1]
    for _ in range(3):
        play_without_the_track_of_m4(team)
    assert progress(team).status == "paused"

    team.do("requester", ResumeTask("t"))
    round = team.play().round
    assert (find_primary(round, "m4").step, round.contest_count, round.rewards) == (30, 30, {})
    assert progress(team).status == "finished"


def test_the_cost_of_a_replay_grows_in_step_with_its_length():
    def bytes_moved(rounds):
        team = Consortium().submit(LONG)
        team.play(rounds)
        team.rule("m1", "inbound", "m2", depth="deep")
        team.ledger.moved = 0
        team.start()
        while team.view.head.open:
            team.step()
        return team.ledger.moved

    assert bytes_moved(60) < 3.2 * bytes_moved(20)


def test_a_removed_miner_is_not_waited_for_nor_dealt_data():
    team = Consortium().submit()
    team.start()
    team.step(silent={"m4"})
    team.decide(Remove("m4"))
    assert (team.contest.phase, team.contest.waiting) == (Phase.REVEAL, ("m1", "m2", "m3"))
    assert read_current_miners(team.ledger) == ["m1", "m2", "m3"]


@pytest.mark.parametrize("phase", [Phase.PROPOSE, Phase.REVEAL, Phase.PREDICT, Phase.VOTE])
def test_a_removed_miner_does_not_win(phase):
    team = Consortium(miners=5).submit(replace(TASK, judging="records"))
    team.start()
    team.reach(phase)
    team.step(silent={"m5"})
    team.decide(Remove("m1"))
    view = team.finish()
    assert view.round.rewards == {"m2": MONEY, "m3": MONEY}
    assert "m1" not in view.contests[0].ballots


def test_a_winner_that_is_removed_before_the_round_settles_is_not_paid():
    team = Consortium().submit()
    team.start()
    team.reach(Phase.AGGREGATE)
    team.decide(Remove("m1"))
    assert team.finish().round.rewards == {"m2": MONEY}


def test_a_removed_miner_is_not_waited_for_in_the_rest_of_a_replay():
    team = Consortium(miners=5).submit(LONG)
    team.play(3)
    team.rule("m1", "inbound", "m2", depth="deep")
    team.start()
    team.decide(Remove("m5"))
    assert find_primary(team.finish().round, "m1").step == 4


def test_a_changed_deadline_applies_to_the_open_phase():
    team = Consortium().submit()
    team.start()
    team.step(silent={"m4"})
    team.decide(SetSettings({"deadlines.propose": 2}))
    close = ClosePhase(1, team.contest.id, Phase.PROPOSE)
    team.ledger.time = 1_999
    assert team.ask("w1", close).status == "busy"
    team.ledger.time = 2_000
    assert team.ask("w1", close).accepted


def test_nobody_waits_once_too_many_aggregators_have_declined():
    team = Consortium(aggregators=3).submit()
    team.start()
    team.reach(Phase.AGGREGATE)
    decline(team, ["a1"])
    assert team.view.head.open
    decline(team, ["a2"])
    assert (team.view.head.open, team.contest.reason) == (False, "no_majority")


def test_without_its_last_aggregator_a_round_ends_and_no_other_opens():
    team = Consortium().submit()
    team.start()
    team.reach(Phase.AGGREGATE)
    team.decide(Remove("a1"))
    assert (team.view.head.open, team.contest.reason) == (False, "no_aggregators")
    assert "no aggregator" in start_round(team.ledger, team.key("g1"))[1].note


def test_a_removed_aggregator_leaves_the_majority_to_the_others():
    team = Consortium(aggregators=2).submit()
    team.start()
    team.reach(Phase.AGGREGATE)
    team.step(silent={"a2"})
    team.decide(Remove("a2"))
    assert team.view.round.rewards == {"m1": MONEY, "m2": MONEY}
