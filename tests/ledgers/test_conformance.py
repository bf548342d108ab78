"""One suite for every ledger."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from consortium import TASK, ClockedLedger, Consortium
from pocl_chaincode.calls import MAX_BATCH_CALLS, Transfer, call_id
from pocl_chaincode.records import Dealing
from pocl_chaincode.tables import MEMBER, NETWORK, OUTCOME
from pocl_chaincode.tables import TASK as TASKS
from pocl_ledger.accounts import read_supply
from pocl_ledger.embedded import EmbeddedLedger
from pocl_network.throwaway import fabric_ledger
from services.admin_apps import Services


@pytest.fixture(
    scope="module", params=["embedded", "http", pytest.param("fabric", marks=pytest.mark.fabric)]
)
def team(request, tmp_path_factory):
    folder, governors = tmp_path_factory.mktemp(request.param), 2
    with ExitStack() as stack:
        if request.param == "fabric":
            ledger = stack.enter_context(fabric_ledger(folder / "network"))
        elif request.param == "http":
            services = stack.enter_context(Services(folder))
            ledger, governors = services.connect(), list(map(services.key, services.organisations))
        else:
            ledger = stack.enter_context(EmbeddedLedger(folder / "ledger.sqlite"))
        team = Consortium(ledger, governors=governors)
        yield team.submit(replace(TASK, rounds=100, judging="records"))


def transfers(team, count):
    return [team.key("w1").sign(Transfer("w2", 1)) for _ in range(count)]


def test_each_call_of_a_batch_has_its_own_outcome(team):
    good, too_much = transfers(team, 1)[0], team.key("w1").sign(Transfer("w2", 10**15))
    outcomes = team.ledger.send([too_much, b"junk", bytes(64) + good[64:], good])
    assert [outcome.status for outcome in outcomes] == ["refused", "invalid", "invalid", "accepted"]
    assert team.ledger.get(OUTCOME, call_id(good)) == outcomes[3]


def test_a_call_sent_again_takes_effect_once(team):
    before, (call,) = team.balances()["w1"], transfers(team, 1)
    assert team.ledger.send([call, call]) == team.ledger.send([call]) * 2
    assert team.balances()["w1"] == before - 1


def test_reading_by_key_and_by_prefix(team):
    values = team.ledger.read([NETWORK.key(), "no/such"], [MEMBER.key("m")])
    assert set(values) == {NETWORK.key(), *map(MEMBER.key, team.miners)}
    assert team.ledger.read() == {}


def test_events_resume_from_a_checkpoint(team):
    start = team.ledger.checkpoint()
    assert team.ledger.events(start, 0.05) == []
    sent = [tuple(team.ledger.send(transfers(team, 2))) for _ in range(3)]
    events = []
    while len(events) < 3:
        events += team.ledger.events(events[-1].checkpoint if events else start, 10)
    assert [event.outcomes for event in events] == sent
    assert team.ledger.events(events[0].checkpoint, 10)[0] == events[1]
    assert team.ledger.events("", 10)[0].outcomes[0].kind == "found"


def test_a_listener_is_woken_by_the_next_transaction(team):
    start, (call,) = team.ledger.checkpoint(), transfers(team, 1)
    sender = threading.Timer(0.1, team.ledger.send, [[call]])
    sender.start()
    (event,) = team.ledger.events(start, 30)
    sender.join()
    assert event.outcomes[0].id == call_id(call)


def test_more_calls_than_fit_in_a_batch(team):
    before = team.balances()["w1"]
    team.ledger.require(*transfers(team, MAX_BATCH_CALLS + 1))
    assert team.balances()["w1"] == before - MAX_BATCH_CALLS - 1


def test_racing_senders_lose_nothing(team):
    before, view = team.balances()["w1"], team.start()
    calls = [team.sign(m, team.answer(view, team.contest, m)) for m in team.miners]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(team.ledger.require, calls + transfers(team, 8)))
    assert team.balances()["w1"] == before - 8
    assert team.finish().round.tracks[0].winners == ("m1", "m2")
    supply = read_supply(team.ledger)
    assert supply.balances + supply.reserved == supply.issued


def test_walking_and_replaying_gives_the_same_state(team):
    team.play()
    copy, entries = ClockedLedger(), list(team.ledger.walk())
    for entry in entries:
        copy.time, copy.relay = entry.batch.time, entry.batch.relay
        assert tuple(copy.commit(entry.batch.calls)) == entry.outcomes
    assert team.ledger.read(prefixes=[""]) == copy.state
    assert list(team.ledger.walk(entries[-3].checkpoint)) == entries[-2:]


def test_a_read_of_any_size_comes_whole(team):
    """Twenty-five rows of 700 kB are more than a page."""
    shares = {f"{number:064}": 1.0 for number in range(10_000)}
    tasks = {
        f"big{number:02}": replace(TASK, name=f"big{number:02}", data=Dealing("digits", shares))
        for number in range(25)
    }
    for task in tasks.values():
        team.submit(task)
    assert len(list(team.ledger.read_pages(prefixes=[TASKS.key("big")]))) == 2
    assert team.ledger.rows(TASKS, "big") == tasks
    named = [NETWORK.key(), *map(TASKS.key, tasks), "zzz/none"]
    assert sorted(team.ledger.read(named, [MEMBER.key("w")])) == [
        *("member/w1", "member/w2"),
        *named[:-1],
    ]
