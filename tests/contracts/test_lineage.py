import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl_chaincode.calls import AddRule, ResumeTask, RevokeRule
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Admit, Remove, Role, Rule, SetAttributes, SetSettings, Stopping
from pocl_chaincode.tables import PROGRESS, RULES, SHORTCUTS
from pocl_ledger.lineages import find_primary, read_lineage

LONG = replace(TASK, rounds=20)


def lineage(team, miner):
    return read_lineage(team.ledger, find_primary(team.view.round, miner).contest)[1:]


def rosters(team, miner):
    return ["".join(name[1:] for name in link.roster) for link in lineage(team, miner)]


def test_a_shallow_rule_forks_and_its_end_rejoins():
    team = Consortium().submit(LONG)
    team.rule("m1", "inbound", "m2", from_round=2, until_round=3)
    view = team.play(3)
    assert (rosters(team, "m1"), rosters(team, "m3")) == (["1234", "134", "134"], ["1234"] * 3)
    assert len(view.contests) == 2
    view = team.play()
    assert (len(view.contests), rosters(team, "m1")) == (1, ["1234"] * 4)


def test_a_deep_rule_replays_unpaid_and_ends_where_it_would_have_from_the_start():
    early, late = Consortium().submit(LONG), Consortium().submit(LONG)
    early.rule("m1", "inbound", "m2", depth="deep")
    late.play(3)
    late.rule("m1", "inbound", "m2", depth="deep")
    view = late.play()
    assert sum(contest.catch_up for contest in view.contests) == 3
    assert view.round.rewards == early.play(4).round.rewards
    assert lineage(late, "m1")[-1].id == lineage(early, "m1")[-1].id


def test_a_replay_uses_the_k_of_its_own_step():
    team = Consortium().submit(LONG)
    team.play()
    team.decide(SetSettings({"winners": 1}))
    team.rule("m1", "inbound", "m2", depth="deep")
    team.play()
    assert [len(link.winners) for link in lineage(team, "m1")] == [2, 1]


def test_the_ledger_says_who_was_left_out_of_a_replay():
    team = Consortium(miners=5).submit(LONG)
    team.play()
    team.decide(Remove("m5"))
    team.rule("m1", "inbound", "m2", depth="deep")
    team.play()
    assert [link.left_out for link in lineage(team, "m1")] == [("m5",), ()]
    assert rosters(team, "m3") == ["12345", "1234"]


def test_a_contest_that_ran_a_miner_after_its_bar_began_is_not_reused():
    team = Consortium(miners=5).submit(LONG)
    team.play()
    team.rule("m1", "inbound", "m2")
    team.rule("m3", "inbound", "m4", depth="deep")
    team.play()
    team.rule("m1", "inbound", "m4", depth="deep")
    team.play()
    # Step 1 without m4 was played in round 2, when m1 had already barred m2.
    assert (rosters(team, "m3")[0], rosters(team, "m1")[0]) == ("1235", "135")


def test_a_backdated_shallow_rule_replays_nothing():
    team = Consortium().submit(LONG)
    team.play(2)
    team.rule("m1", "inbound", "m2", from_round=1)
    team.play()
    assert rosters(team, "m1") == ["1234", "1234", "134"]


def test_attributes_catch_a_miner_that_joins_later():
    team = Consortium(attributes={"m1": {"country": "NL"}}).submit(LONG)
    team.rule("m1", "inbound", attributes={"Country": "us"})
    team.play()
    team.decide(Admit(team.key("m5").member(Role.MINER, None, {"country": "US"})))
    team.play()
    assert (rosters(team, "m1"), rosters(team, "m5")) == (["1234"] * 2, ["1234", "12345"])


def test_a_rule_outlasts_its_miner_and_its_task():
    team = Consortium().submit(replace(TASK, rounds=2)).submit(replace(TASK, name="next"))
    team.rule("m4", "outbound", "m1")
    team.rule("m2", "inbound", "m3")
    team.play()
    team.decide(Remove("m4"))
    team.play()
    assert rosters(team, "m1") == ["123", "123"]
    team.play()
    assert rosters(team, "m2") == ["12"]


def test_a_partial_rule_withholds_from_its_targets_or_from_everyone():
    team = Consortium().submit(LONG)
    team.rule("m1", "partial", "m2", segment="north")
    team.rule("m1", "partial", segment="old")
    team.play()
    assert lineage(team, "m2")[0].roster["m1"] == ("north", "old")
    assert lineage(team, "m3")[0].roster["m1"] == ("old",)


def test_more_tracks_mint_no_more_money():
    team = Consortium().submit()
    team.rule("m1", "inbound", "m2")
    # m1's track has 1 of 4 primaries and seats m1 and m3; the other seats m1 and m2.
    assert team.play().round.rewards == {"m1": MONEY, "m2": MONEY * 3 // 4, "m3": MONEY // 4}


def test_caps_refuse_a_new_rule_but_never_a_revocation():
    team = Consortium(max_tracks=2, max_deep_rules=1).submit(LONG)
    team.rule("m1", "inbound", "m4", depth="deep")
    assert "3 tracks" in team.ask("m2", AddRule(Rule("inbound", ("m3",)))).note
    assert "1 deep rules" in team.ask("m1", AddRule(Rule("full", depth="deep"))).note
    rule = team.rule("m2", "inbound", "m4")
    assert "no rule" in team.ask("m1", RevokeRule(rule)).note
    team.do("m2", RevokeRule(rule))


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (Rule("inbound"), "needs a target"),
        (Rule("inbound", ("m9",)), "no miner m9"),
        (Rule("inbound", attributes={"contry": "US"}), "attribute contry"),
        (Rule("full", ("m2",)), "takes no target"),
        (Rule("partial"), "names a segment"),
        (Rule("outbound", ("m2",), segment="s"), "names a segment"),
        (Rule("full", from_round=3, until_round=2), "before it starts"),
        (Rule("full", task="other"), "not in the queue"),
    ],
)
def test_a_rule_that_is_not_understood_is_refused(rule, reason):
    outcome = Consortium().submit().ask("m1", AddRule(rule))
    assert outcome.status == "refused"
    assert reason in outcome.note


MINERS = st.sampled_from(["m1", "m2", "m3", "m4", "m5"])
EVENTS = st.one_of(
    st.tuples(
        st.sampled_from(["inbound", "outbound", "bidirectional", "full"]),
        MINERS,
        MINERS,
        st.sampled_from(["shallow", "deep"]),
        st.none() | st.integers(0, 2),
    ),
    st.tuples(st.sampled_from(["join", "remove"]), MINERS),
)


@settings(max_examples=60)
@given(st.lists(st.lists(EVENTS, max_size=2), min_size=3, max_size=6))
def test_no_lineage_holds_a_barred_miner_whatever_the_history(history):
    team, slow = Consortium().submit(LONG), Consortium().submit(LONG)
    bars = []
    for round, events in enumerate(history, 1):
        for kind, miner, *details in events:
            if kind == "join" and "m5" not in team.keys:
                for one in (team, slow):
                    one.decide(Admit(one.key("m5").member(Role.MINER)))
            elif kind == "remove" and miner == "m4" and "gone" not in team.keys:
                for one in (team, slow):
                    one.decide(Remove("m4"))
                team.key("gone")
            elif details and (miner != "m5" or "m5" in team.keys):
                target, depth, length = details
                until = None if length is None else round + length
                rule = Rule(kind, (target,) * (kind != "full"), until_round=until, depth=depth)
                slow.ask(miner, AddRule(rule))
                if team.ask(miner, AddRule(rule)).accepted:
                    pairs = {
                        "inbound": [(miner, target)],
                        "outbound": [(target, miner)],
                        "bidirectional": [(miner, target), (target, miner)],
                        "full": [(None, miner)],
                    }[kind]
                    bars += [(*pair, 1 if depth == "deep" else round, until) for pair in pairs]
        slow.ledger.state.pop(SHORTCUTS.key("t"), None)
        assert team.play().round == slow.play().round
        for primary in team.view.round.miners:
            for link in lineage(team, primary):
                for holder, barred, since, until in bars:
                    if holder in (None, primary) and round <= (until or round):
                        assert barred not in link.roster or link.round < since


INBOUND = ("m1", "inbound", "m2")


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (INBOUND, INBOUND, {"from_round": 3}),
        (INBOUND, INBOUND, {"from_round": 2}),
        (INBOUND, ("m2", "outbound", "m1"), {"from_round": 3}),
        (("m1", "bidirectional", "m2"), ("m1", "inbound"), {"attributes": {"site": "b"}}),
    ],
)
def test_rules_that_touch_or_overlap_leave_no_gap(first, second, options):
    team = Consortium(attributes={"m2": {"site": "b"}}).submit(LONG)
    team.rule(*first, until_round=2)
    team.play()
    team.rule(*second, **options)
    team.play(3)
    assert rosters(team, "m1") == ["134"] * 4


def test_a_rule_that_is_revoked_for_another_leaves_no_gap():
    team = Consortium().submit(LONG)
    old = team.rule(*INBOUND)
    team.play(2)
    team.do("m1", RevokeRule(old))
    team.rule(*INBOUND, "m3")
    team.play()
    assert rosters(team, "m1") == ["134", "134", "14"]


def test_a_round_without_a_rule_is_a_gap():
    team = Consortium().submit(LONG)
    team.rule(*INBOUND, until_round=1)
    team.rule(*INBOUND, from_round=3)
    team.play(3)
    assert rosters(team, "m1") == ["1234", "1234", "134"]


def test_a_segment_stays_withheld_when_its_rule_follows_one_for_all_the_data():
    team = Consortium().submit(LONG)
    team.rule("m2", "outbound", "m1", until_round=2)
    team.rule("m2", "partial", "m1", segment="s", from_round=3)
    team.play(3)
    assert [link.roster["m2"] for link in lineage(team, "m1")] == [("s",)] * 3


def test_a_newcomer_is_caught_from_the_first_of_two_rules_that_touch():
    team = Consortium(attributes={"m1": {"site": "a"}}).submit(LONG)
    team.rule("m4", "outbound", attributes={"site": "b"}, until_round=1)
    team.rule("m4", "outbound", attributes={"site": "b"}, from_round=2)
    team.play(2)
    team.decide(Admit(team.key("m5").member(Role.MINER, None, {"site": "b"})))
    team.play()
    assert rosters(team, "m5") == ["123", "123", "1235"]


def test_a_rule_made_in_a_void_round_holds_when_that_is_played_again():
    team = Consortium().submit(LONG)
    team.play()
    team.start()
    team.rule(*INBOUND)
    team.expire()
    team.play(2)
    assert rosters(team, "m1") == ["1234", "134", "134"]


def test_a_shallow_rule_made_while_a_task_is_paused_replays_nothing_of_it():
    team = Consortium().submit(LONG).submit(replace(TASK, name="other", rounds=1))
    team.play()
    for _ in range(3):
        team.start()
        team.expire()
    team.rule(*INBOUND)
    team.do("requester", ResumeTask("t"))
    team.play(2)
    assert rosters(team, "m1") == ["1234", "134"]


@pytest.mark.parametrize(
    "task", [replace(TASK, rounds=2), replace(LONG, stopping=Stopping("change", patience=2))]
)
def test_a_deep_rule_accepted_in_the_round_that_would_end_a_task_gets_its_replay(task):
    team = Consortium().submit(task)
    team.play()
    team.start()
    team.rule(*INBOUND, depth="deep")
    assert team.finish().head.queue == ("t",)
    view = team.play()
    assert (rosters(team, "m1"), view.round.rewards, view.head.queue) == (["134"] * 2, {}, ())


def test_a_shallow_rule_accepted_in_the_last_round_adds_none():
    team = Consortium().submit(replace(TASK, rounds=1))
    team.start()
    team.rule(*INBOUND)
    assert team.finish().head.queue == ()


def test_ever_new_deep_rules_cannot_hold_the_queue():
    team = Consortium(miners=6).submit(replace(TASK, rounds=1))
    for target in ("m2", "m3", "m4", "m5"):
        team.start()
        team.rule("m1", "inbound", target, depth="deep")
        team.finish()
    assert team.ledger.need(PROGRESS, "t").status == "paused"


def test_one_miner_cannot_use_up_the_caps_for_the_others():
    team = Consortium(miners=9, max_tracks=8, max_deep_rules=2).submit(LONG)
    for number in (1000, 1001):
        team.rule("m2", "inbound", "m1", depth="deep", from_round=number)
    assert "2 deep rules" in team.ask("m2", AddRule(Rule("full", depth="deep"))).note
    team.rule(*INBOUND, depth="deep")
    team.rule("m9", "outbound", "m3")
    assert "alone would make 3" in team.ask("m9", AddRule(Rule("inbound", ("m4",)))).note


def test_a_miners_rules_take_a_megabyte_at_most():
    team = Consortium().submit(LONG)
    team.rule("m1", "inbound", *["m2"] * 10_000)
    assert len(team.ledger.state[RULES.key("m1")]) < 300
    names = {f"{number:064}": "x" * 300 for number in range(32)}
    team.decide(SetAttributes("m2", names))
    bulky = [AddRule(Rule("inbound", attributes=names, until_round=9 + n)) for n in range(100)]
    outcomes = team.ledger.send([team.sign("m1", rule) for rule in bulky])
    assert (outcomes[0].accepted, outcomes[-1].code) == (True, "rules_too_large")
    assert len(team.ledger.state[RULES.key("m1")]) <= 1 << 20
