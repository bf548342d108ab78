import pytest

from consortium import Consortium
from pocl_chaincode.calls import (
    AddRule,
    Apply,
    Found,
    OpenWallet,
    Recover,
    StartRound,
    Support,
    Withdraw,
)
from pocl_chaincode.records import Admit, Issue, Remove, Role, Rule, SetRecovery, SetSettings
from pocl_chaincode.tables import MEMBER, MOTION, NETWORK
from pocl_ledger.errors import Misconfigured
from pocl_ledger.identity import Identity
from pocl_ledger.members import read_motions
from pocl_ledger.voting import approval


def settings(team):
    return team.ledger.need(NETWORK).settings


def test_a_setting_changes_only_by_a_majority_of_different_governors():
    team = Consortium(governors=3)
    change = SetSettings({"winners": 3, "deadlines.vote": 9})
    assert "pending" in team.do("g1", Support(change)).note
    assert "pending" in team.do("g1", Support(change)).note
    assert "wrong role" in team.ask("m1", Support(change)).note
    assert settings(team).winners == 2
    assert team.do("g3", Support(change)).note == "passed"
    assert (settings(team).winners, settings(team).deadlines.vote) == (3, 9)
    assert read_motions(team.ledger) == {}


def test_a_hopeless_change_is_refused_to_its_first_supporter():
    team = Consortium()
    assert "no setting winers" in team.ask("g1", Support(SetSettings({"winers": 3}))).note
    assert ">= 1" in team.ask("g1", Support(SetSettings({"winners": 0}))).note
    assert "successor" in team.ask("g1", Support(Remove("g2"))).note


def test_an_applicant_can_do_nothing_until_it_is_admitted():
    team = Consortium().submit()
    motion = team.do("late", Apply(Role.MINER, None, {"country": "US"})).note
    assert "no member late" in team.ask("late", AddRule(Rule("full"))).note
    team.decide(team.ledger.need(MOTION, motion).change)
    assert team.ledger.need(MEMBER, "late").key == team.key("late").key
    assert "late" in team.play().round.tracks[0].members


def test_enough_opponents_drop_a_motion():
    team = Consortium()
    motion = team.do("late", Apply(Role.MINER)).note
    change = team.ledger.need(MOTION, motion).change
    assert team.do("g2", Support(change, agree=False)).note == "rejected"
    assert read_motions(team.ledger) == {}


def test_a_removed_miner_leaves_the_rounds_and_keeps_its_money():
    team = Consortium().submit()
    team.play()
    team.decide(Remove("m1"))
    assert "m1" not in team.play().round.tracks[0].members
    assert "removed" in team.ask("m1", AddRule(Rule("full"))).note
    assert team.pay("m1", "w2", 1).accepted


def test_a_new_governor_takes_the_place_of_its_organisations_last():
    team = Consortium().submit()
    team.decide(Admit(team.key("heir").member(Role.GOVERNOR, "org2")))
    assert "removed" in team.ask("g2", StartRound(1)).note
    assert team.ask("heir", StartRound(1)).accepted


def test_a_network_is_founded_once():
    team = Consortium()
    coup = Found((team.key("usurper").member(Role.GOVERNOR, "org1"),))
    assert "already holds" in team.ask("usurper", coup).note


def test_a_motion_is_decided_once_and_kept_with_its_votes():
    team = Consortium(governors=3)
    issue = Support(Issue("w2", 5))
    outcomes = [team.ask(name, issue) for name in ("g1", "g2", "g3", "g1")]
    assert [outcome.code for outcome in outcomes] == ["pending", "passed", "decided", "decided"]
    assert team.balances()["w2"] == 5
    motion = team.ledger.need(MOTION, outcomes[0].made)
    assert (motion.status, motion.proposer, motion.supporters) == ("passed", "g1", ("g1", "g2"))

    with pytest.raises(Misconfigured, match="has already passed"):
        approval(team.ledger, issue.change)
    team.do("g1", approval(team.ledger, issue.change, again=True))
    assert team.ask("g3", issue).code == "decided"
    team.do("g3", approval(team.ledger, issue.change))
    assert team.balances()["w2"] == 10


def test_a_setting_can_be_changed_back_but_a_late_approval_leaves_nothing_open():
    team = Consortium(governors=3)
    for winners in (3, 4, 3):
        change = SetSettings({"winners": winners})
        codes = [team.ask(name, approval(team.ledger, change)).code for name in team.governors]
        assert (codes, settings(team).winners) == (["pending", "passed", "no_change"], winners)
    assert read_motions(team.ledger) == {}


def test_only_its_proposer_withdraws_a_motion():
    team = Consortium(governors=3)
    motion = team.do("g1", Support(Issue("w2", 5))).made
    assert "only g1" in team.ask("g2", Withdraw(motion)).note
    team.do("g1", Withdraw(motion))
    assert "withdrawn already" in team.ask("g2", Support(Issue("w2", 5))).note
    assert "w2" not in team.balances()


def test_a_replaced_governors_vote_no_longer_counts():
    team = Consortium(governors=3)
    team.do("g3", Support(Issue("w2", 5)))
    team.decide(Admit(team.key("heir").member(Role.GOVERNOR, "org3")))
    assert team.do("g1", Support(Issue("w2", 5))).values == {"approvals": 1, "needed": 2}


def test_a_mistyped_organisation_gets_no_vote():
    team = Consortium()
    note = "there is no organisation Org1; there are org1, org2"
    assert team.ask("new", Apply(Role.GOVERNOR, "Org1")).note == note
    assert (
        team.ask("g1", Support(Admit(team.key("new").member(Role.GOVERNOR, "Org1")))).note == note
    )


def test_an_organisation_loses_its_vote_only_if_it_exists_by_name_alone():
    team = Consortium(governors=3)
    team.ledger.relay = "org2"
    team.pay("w1", "w2", 1)
    team.ledger.relay = "org1"
    for name in ("g1", "g2"):
        assert "keeps its vote" in team.ask("g3", Support(Remove(name, True))).note
    team.decide(Remove("g3", True))
    assert team.ledger.need(NETWORK).governors == {"org1": "g1", "org2": "g2"}


def test_a_recovery_key_replaces_its_own_organisations_governor_alone():
    team = Consortium()
    safe, heir = team.key("safe"), team.key("heir")
    team.decide(SetRecovery("org2", safe.key))

    def recover(key, organisation):
        return team.ledger.send([key.named("heir").sign(Recover(organisation, heir.key))])[0]

    assert recover(heir, "org2").code == recover(safe, "org1").code == "not_recovery_key"
    assert recover(safe, "org2").accepted
    assert team.ledger.need(NETWORK).governors == {"org1": "g1", "org2": "heir"}
    assert "removed" in team.ask("g2", Support(Issue("w2", 5))).note


def test_no_wallet_takes_an_applicants_name():
    team = Consortium()
    squat = Identity("test", "clinic")
    change = team.ledger.need(MOTION, team.do("clinic", Apply(Role.MINER)).made).change
    assert "taken by an applicant" in team.ledger.send([squat.sign(OpenWallet())])[0].note
    team.do("g1", Support(change, agree=False))
    team.ledger.require(squat.sign(OpenWallet()))


def test_an_application_costs_the_same_however_many_wait_and_shuts_none_out():
    team = Consortium()

    def cost(name):
        team.ledger.moved = 0
        team.do(name, Apply(Role.MINER))
        return team.ledger.moved

    alone = cost("a000")
    team.ledger.require(*(team.sign(f"s{n}", Apply(Role.MINER)) for n in range(300)))
    assert cost("a001") == alone < 1_500


def test_the_ledger_holds_codes_and_no_words():
    team = Consortium().submit()
    team.pay("w2", "w1", 1_500_000)
    team.start()
    team.expire()
    outcome = team.ask("g1", Support(SetSettings({"winners": "many"})))
    assert (outcome.code, outcome.values["least"]) == ("setting_range", 1)
    assert not any(b" " in value for value in team.ledger.state.values())
