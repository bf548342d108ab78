from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from consortium import TASK, Consortium
from pocl_admin.clock import start_round
from pocl_chaincode.calls import ClosePhase, Decline, OpenWallet, Support, Transfer
from pocl_chaincode.encoding import MONEY
from pocl_chaincode.records import Issue
from pocl_chaincode.tables import OUTCOME, ROUND
from pocl_ledger.accounts import find_transfer, read_supply, read_transfers
from pocl_ledger.identity import Identity

LONG = replace(TASK, rounds=1000)


def test_the_winners_shares_make_the_block_and_the_rest_wait():
    team = Consortium().submit(LONG)
    outcomes = team.ledger.require(*(team.key("w1").sign(Transfer("w2", MONEY)) for _ in range(8)))
    assert team.balances() == {"w1": 92 * MONEY}
    round = team.play().round
    assert (round.transfers, team.balances()["w2"]) == (4, 4 * MONEY)  # 2 winners of 4 miners
    blocks = [find_transfer(team.ledger, outcome)[1] for outcome in outcomes]
    assert sorted(blocks, key=str) == [1] * 4 + [None] * 4
    team.play(5)
    assert (read_supply(team.ledger).waiting, team.balances()["w2"]) == (0, 8 * MONEY)


def test_a_bounced_transfer_stays_bounced_once_the_wallet_is_funded():
    team = Consortium()
    call = team.key("w2").sign(Transfer("w1", 1))
    (bounced,) = team.ledger.send([call])
    assert "too little money: w2 has 0" in bounced.note
    team.decide(Issue("w2", MONEY))
    assert team.ledger.send([call]) == [bounced]
    assert team.pay("w2", "w1", 1).accepted


def test_only_a_wallets_own_key_spends_from_it_and_only_on_its_own_network():
    team = Consortium()
    thief = Identity("test", "w1").sign(Transfer("w2", 1))
    elsewhere = Identity("other", "w1", team.key("w1")._seed).sign(Transfer("w2", 1))
    altered = team.key("w1").sign(Transfer("w2", 1)).replace(b'"amount":1', b'"amount":9')
    notes = [outcome.note for outcome in team.ledger.send([thief, elsewhere, altered])]
    assert "not the key of w1" in notes[0]
    assert "for network other" in notes[1]
    assert "bad signature" in notes[2]
    assert "taken" in team.ledger.send([Identity("test", "w1").sign(OpenWallet())])[0].note
    assert team.balances() == {"w1": 100 * MONEY}


def test_a_full_pool_turns_a_transfer_away_until_a_round_makes_room():
    team = Consortium(max_pool=4).submit()
    calls = [team.key("w1").sign(Transfer("w2", 1)) for _ in range(5)]
    assert [outcome.status for outcome in team.ledger.send(calls)] == ["accepted"] * 4 + ["busy"]
    team.play()
    assert team.ledger.send(calls[-1:])[0].accepted
    assert team.balances()["w1"] == 100 * MONEY - 5


def test_a_round_reads_no_key_that_incoming_transfers_change():
    team = Consortium().submit()
    team.pay("w1", "w2", 5)
    team.pay("w1", "m1", 5)
    team.ledger.reads.clear()
    team.play()
    read_by_round = set(team.ledger.reads)
    team.ledger.writes.clear()
    for relay in ("org1", "org2"):
        team.ledger.relay = relay
        assert team.pay("w1", "w2", 1).accepted
        assert team.pay("m1", "w2", 1).accepted
    assert team.ledger.writes
    assert not team.ledger.writes & read_by_round


NAMES = st.sampled_from(["w1", "w2", "m1", "m2", "m4", "stranger"])
ACTIONS = st.one_of(
    st.tuples(st.just("transfer"), NAMES, NAMES, st.integers(1, 60 * MONEY)),
    st.tuples(st.just("transfer"), st.just("w1"), NAMES, st.integers(1, MONEY)),
    st.tuples(st.just("resend"), st.integers(0, 500)),
    st.tuples(st.sampled_from(["decline", "wallet", "issue"]), NAMES),
    st.tuples(st.sampled_from(["start", "step", "finish", "expire", "relay"])),
)


@settings(max_examples=60)
@given(st.lists(ACTIONS, min_size=20, max_size=60))
def test_money_is_conserved_and_no_call_takes_effect_twice(actions):
    team = Consortium().submit(LONG)
    ledger, log, commit = team.ledger, [], team.ledger.commit

    def logged(calls):
        outcomes = commit(calls)
        log.extend(zip(calls, outcomes, strict=True))
        return outcomes

    ledger.commit = logged
    accepted, issued = {}, {"w1": 100 * MONEY}
    for action, *details in actions:
        view = team.view
        contest = view.open_contests[0] if view and view.head.open else None
        if action == "transfer":
            if (outcome := team.pay(*details)).accepted:
                accepted[outcome.note] = tuple(details)
        elif action == "resend" and log:
            call, first = log[details[0] % len(log)]
            before = dict(ledger.state)
            assert commit([call, call]) == [first, first]
            assert ledger.state == before
        elif action == "wallet":
            team.ask(details[0], OpenWallet())
        elif action == "issue":
            if all(team.ask(g, Support(Issue(details[0], 7))).accepted for g in team.governors):
                issued[details[0]] = issued.get(details[0], 0) + 7
        elif action == "start":
            start_round(ledger, team.key("g2"))
        elif action == "relay":
            ledger.relay = "org2" if ledger.relay == "org1" else "org1"
        elif contest and action == "decline":
            team.ask(details[0], Decline(view.round.block, contest.id))
        elif contest and action == "expire":
            ledger.time = contest.deadline
            team.do("w1", ClosePhase(view.round.block, contest.id, contest.phase))
        elif contest and action in ("step", "finish"):
            getattr(team, action)()
        supply = read_supply(ledger)
        assert supply.balances + supply.reserved == supply.issued

    # The books again, from the transfers as they were sent.
    expected, waiting = dict(issued), dict(accepted)
    for sender, _, amount in accepted.values():
        expected[sender] = expected.get(sender, 0) - amount
    for round in ledger.rows(ROUND).values():
        settled = [waiting.pop(place)[1:] for place in read_transfers(ledger, round)]
        for name, amount in (*settled, *round.rewards.items()):
            expected[name] = expected.get(name, 0) + amount
    assert team.balances() == expected
    assert min(expected.values()) >= 0
    assert read_supply(ledger).reserved == sum(amount for *_, amount in waiting.values())


@given(st.data())
def test_a_mangled_call_never_breaks_its_batch(data):
    team = Consortium().submit()
    view = team.start()
    body = data.draw(st.sampled_from([Transfer("w2", 1), team.answer(view, team.contest, "m1")]))
    text = team.key("m1").sign(body, nonce="")[64:]
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.binary(max_size=8) | st.sampled_from([b"-", b"1e99", b"[" * 9000, b"\\n"]))
    mangled = text[:start] + junk + text[start + data.draw(st.integers(0, 3)) :]
    good = team.key("w1").sign(Transfer("w2", 1))
    outcomes = team.ledger.commit([team.key("m1").sign_bytes(mangled), mangled, good])
    assert [outcome.status for outcome in outcomes[1:]] == ["invalid", "accepted"]
    assert team.ledger.get(OUTCOME, outcomes[1].id) is None
