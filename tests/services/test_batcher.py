"""The batcher, over a real ledger whose commits can be held up or spoilt."""

import threading
from contextlib import closing

import pytest

from pocl_admin.batcher import BACKLOG, Batcher
from pocl_chaincode.calls import Found, OpenWallet, call_id
from pocl_chaincode.records import Role
from pocl_ledger.embedded import EmbeddedLedger
from pocl_ledger.errors import SlowDown, Unavailable
from pocl_ledger.identity import Identity


class Gated(EmbeddedLedger):
    def __init__(self, path):
        super().__init__(path)
        self.entered, self.gate = threading.Event(), threading.Event()
        self.spoilers = {}

    def commit(self, calls):
        self.entered.set()
        self.gate.wait()
        for call in set(calls) & set(self.spoilers):
            raise self.spoilers[call]
        return super().commit(calls)


@pytest.fixture
def ledger(tmp_path):
    with Gated(tmp_path / "ledger.sqlite") as ledger:
        yield ledger


@pytest.fixture
def batcher(ledger, monkeypatch):
    """Busy with the founding until the gate opens."""
    monkeypatch.setattr("pocl_admin.batcher.MAX_BATCH_CALLS", 4)
    governor = Identity("test", "governor")
    with closing(Batcher(ledger, "calls", lambda _: None)) as batcher:
        batcher.submit([governor.sign(Found((governor.member(Role.GOVERNOR, "org1"),)))])
        ledger.entered.wait()
        yield batcher
        ledger.gate.set()


def wallets(count):
    return [Identity("test", f"w{number}").sign(OpenWallet()) for number in range(count)]


def test_waiting_calls_share_transactions_in_their_order(ledger, batcher):
    calls = wallets(6)
    answers = [batcher.submit([call]) for call in calls]
    ledger.gate.set()
    assert [answer.result()[0].id for answer in answers] == list(map(call_id, calls))
    assert [list(entry.batch.calls) for entry in ledger.walk("1")] == [calls[:4], calls[4:]]


def test_a_call_that_spoils_a_transaction_fails_alone(ledger, batcher):
    calls = wallets(4)
    ledger.spoilers[calls[1]] = OverflowError()
    answers = batcher.submit(calls[:3]), batcher.submit(calls[3:])
    ledger.gate.set()
    statuses = [outcome.status for answer in answers for outcome in answer.result()]
    assert statuses == ["accepted", "invalid", "accepted", "accepted"]


def test_a_full_queue_takes_no_more_and_loses_none(ledger, batcher):
    *calls, extra = wallets(4 * BACKLOG + 1)
    answers = [batcher.submit([call]) for call in calls]
    with pytest.raises(SlowDown):
        batcher.submit([extra])
    ledger.gate.set()
    assert all(answer.result()[0].accepted for answer in answers)
    assert batcher.submit([extra]).result()[0].accepted


def test_an_outage_is_passed_on_and_the_batcher_goes_on(ledger, batcher):
    calls = wallets(1)
    ledger.spoilers[calls[0]] = Unavailable("the peer is down")
    answer = batcher.submit(calls)
    ledger.gate.set()
    with pytest.raises(Unavailable, match="the peer is down"):
        answer.result()
    ledger.spoilers.clear()
    assert batcher.submit(calls).result()[0].accepted
