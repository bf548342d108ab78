from consortium import Consortium
from pocl_chaincode.calls import AddRule, Apply, Found, StartRound, Support
from pocl_chaincode.records import Admit, Remove, Role, Rule, SetSettings
from pocl_chaincode.tables import MEMBER, MOTIONS, NETWORK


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
    assert team.ledger.need(MOTIONS) == {}


def test_a_hopeless_change_is_refused_to_its_first_supporter():
    team = Consortium()
    assert "no setting winers" in team.ask("g1", Support(SetSettings({"winers": 3}))).note
    assert ">= 1" in team.ask("g1", Support(SetSettings({"winners": 0}))).note
    assert "successor" in team.ask("g1", Support(Remove("g2"))).note


def test_an_applicant_can_do_nothing_until_it_is_admitted():
    team = Consortium().submit()
    motion = team.do("late", Apply(Role.MINER, None, {"country": "US"})).note
    assert "no member late" in team.ask("late", AddRule(Rule("full"))).note
    team.decide(team.ledger.need(MOTIONS)[motion].change)
    assert team.ledger.need(MEMBER, "late").key == team.key("late").key
    assert "late" in team.play().round.tracks[0].members


def test_enough_opponents_drop_a_motion():
    team = Consortium()
    motion = team.do("late", Apply(Role.MINER)).note
    change = team.ledger.need(MOTIONS)[motion].change
    assert team.do("g2", Support(change, agree=False)).note == "rejected"
    assert team.ledger.need(MOTIONS) == {}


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
