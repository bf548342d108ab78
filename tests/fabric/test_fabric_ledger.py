"""What is particular to Fabric. The conformance suite covers what all ledgers share."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from fabric_parts import identity, settle, transfer
from fabric_protos.common.common_pb2 import ChannelHeader
from fabric_protos.peer.chaincode_shim_pb2 import ChaincodeMessage
from fabric_protos.peer.chaincode_shim_pb2_grpc import ChaincodeStub

from pocl_chaincode import functions
from pocl_chaincode.calls import MAX_BATCH_CALLS, OpenWallet, call_id
from pocl_chaincode.encoding import encode
from pocl_chaincode.tables import LANE, MEMBER, NETWORK, OUTCOME
from pocl_ledger.errors import Conflict, LedgerError, OutcomeUnknown, Unavailable
from pocl_ledger.fabric.client import CHAINCODE
from pocl_ledger.fabric.ledger import FabricLedger
from pocl_ledger.fabric.transaction import Transaction
from pocl_ledger.retrying import patiently

pytestmark = pytest.mark.fabric


def follow(ledger, after, count):
    """The ids of the next calls."""
    ids = []
    while len(ids) < count:
        events = ledger.events(after, 30)
        assert events
        ids += [outcome.id for event in events for outcome in event.outcomes]
        after = events[-1].checkpoint
    return ids


def test_a_batch_carries_its_relay_and_time_and_lists_outcomes_only_in_its_event(network, ledger):
    call, before, start = transfer(), ledger.checkpoint(), time.time()
    with network.ledger("org2") as other:
        (outcome,) = other.require(call)
        (entry,) = other.walk(before)
    assert (entry.batch.relay, entry.batch.calls, entry.outcomes) == ("org2", (call,), (outcome,))
    assert int(start * 1000) <= entry.batch.time <= time.time() * 1000
    assert ledger.events(before, 30)[0].checkpoint == entry.checkpoint
    _, envelope = ledger.gateway.endorse(CHAINCODE, [functions.WRITE, call])
    assert Transaction(envelope).effect.response.payload == b""


def test_a_full_batch_is_read_back_across_many_pages(ledger):
    calls = [identity(f"page{n}").sign(OpenWallet()) for n in range(MAX_BATCH_CALLS)]
    ledger.require(*calls)
    assert len(ledger.rows(MEMBER, "page")) == MAX_BATCH_CALLS
    keys = [MEMBER.key(f"page{n}") for n in range(12_000)]
    assert ledger.read(keys) == ledger.read(prefixes=[MEMBER.key("page")])


def test_a_batch_past_the_limit_is_refused_for_good(ledger):
    with pytest.raises(LedgerError, match=r"org1 at .* a batch may have 2000 calls") as caught:
        ledger.commit([b""] * (MAX_BATCH_CALLS + 1))
    assert not isinstance(caught.value, Unavailable)


def test_a_read_that_is_submitted_changes_nothing(ledger):
    before, state = ledger.checkpoint(), ledger.read(prefixes=[""])
    query = encode(functions.Query((NETWORK.key(),), ()))
    name, envelope = ledger.gateway.endorse(CHAINCODE, [functions.READ, query])
    ledger.gateway.submit(name, envelope)
    assert ledger.gateway.status(name)[0] == "VALID"
    assert ledger.read(prefixes=[""]) == state
    assert list(ledger.walk(before)) == ledger.events(before, 0.1) == []


@pytest.mark.parametrize("arguments", [[b"erase"], [functions.READ], [functions.READ, b"\xff{"]])
def test_the_chaincode_refuses_what_it_does_not_offer(ledger, arguments):
    with pytest.raises(LedgerError, match=r"offers `write|malformed query"):
        ledger.gateway.evaluate(CHAINCODE, arguments)


@pytest.mark.parametrize("skew", [-60, 60])
def test_a_transaction_from_a_skewed_clock_is_not_endorsed(network, monkeypatch, skew):
    with network.ledger("org1", patience=0) as ledger:
        honest = ledger.gateway.client.header

        def skewed(*arguments):
            name, header = honest(*arguments)
            where = ChannelHeader.FromString(header.channel_header)
            where.timestamp.seconds += skew
            header.channel_header = where.SerializeToString()
            return name, header

        monkeypatch.setattr(ledger.gateway.client, "header", skewed)
        with pytest.raises(Unavailable, match="from this endorser's clock"):
            ledger.commit([transfer()])


def test_the_loser_of_a_race_is_a_conflict_and_leaves_no_trace(network, ledger, monkeypatch):
    loser, winner, before = transfer(), transfer(), ledger.checkpoint()
    submit = ledger.gateway.submit

    def overtaken(*arguments):
        with network.ledger("org1") as rival:
            rival.require(winner)
        submit(*arguments)

    monkeypatch.setattr(ledger.gateway, "submit", overtaken)
    with pytest.raises(Conflict, match="MVCC_READ_CONFLICT"):
        ledger.commit([loser])
    assert ledger.get(OUTCOME, call_id(loser)) is None
    assert [entry.batch.calls for entry in ledger.walk(before)] == [(winner,)]
    assert follow(ledger, before, 1) == [call_id(winner)]


def test_many_listeners_share_one_stream_and_then_read_what_they_heard(network, ledger):
    with network.ledger("org2", patience=30) as other, ThreadPoolExecutor(30) as pool:
        before = ledger.checkpoint()
        calls = [transfer() for _ in range(3)]

        def listen():
            ids = follow(other, before, len(calls))
            return ids, other.get(OUTCOME, ids[-1]).id

        listeners = [pool.submit(listen) for _ in range(30)]
        for call in calls:
            ledger.require(call)
        ids = list(map(call_id, calls))
        assert [listener.result() for listener in listeners] == [(ids, ids[-1])] * 30
        assert sum(thread.name == "fabric-events" for thread in threading.enumerate()) == 1
    assert not any(thread.name == "fabric-events" for thread in threading.enumerate())


def test_events_that_left_the_buffer_come_from_the_blocks(network):
    with network.ledger("org1", kept_outcomes=25) as ledger:
        before = ledger.checkpoint()
        assert ledger.events(before, 0) == []
        calls = [transfer() for _ in range(8)]
        for call in calls:
            ledger.require(call)
        assert len(ledger.events(before, 30)) < len(calls)
        assert follow(ledger, before, len(calls)) == list(map(call_id, calls))


@pytest.mark.parametrize("name", ["org1-peer", "org2-peer", "org1-chaincode", "org2-chaincode"])
def test_a_killed_node_is_named_and_the_ledger_goes_on_once_it_is_back(network, name):
    with network.ledger("org1", patience=0) as ledger:
        before, calls = ledger.checkpoint(), [transfer(), transfer()]
        assert ledger.events(before, 0) == []
        settle(ledger, calls[0])
        network.processes.stop([name], kill=True)
        port = network.nodes[name].address.port
        with pytest.raises(Unavailable, match=f"{port}|{name[:4]}") as caught:
            ledger.commit(calls[1:])
        assert not isinstance(caught.value, OutcomeUnknown)
        if name == "org1-peer":
            with pytest.raises(Unavailable, match=str(port)):
                follow(ledger, before, 2)
        network.start(name)
        settle(ledger, calls[1])
        assert patiently(30)(follow, ledger, before, 2) == list(map(call_id, calls))


def test_without_an_orderer_the_outcome_is_unknown_and_sending_again_counts_once(network):
    # Peers that were restarted may lose sight of each other again, and the call must be endorsed.
    with network.ledger("org1", patience=8) as ledger:
        settle(ledger, transfer())
        call, entered = transfer(), ledger.need(LANE, "org1").transfers
        network.processes.stop(["org1-orderer1"], kill=True)
        with pytest.raises(OutcomeUnknown, match=r"org1\.ordering at"):
            ledger.commit([call])
        network.start("org1-orderer1")
        assert settle(ledger, call) == settle(ledger, call)
        assert ledger.need(LANE, "org1").transfers == entered + 1


def test_the_chaincode_talks_only_to_its_own_organisation(network):
    def first_message(node):
        own, keys = network.layout.node("org1-peer"), network.layout.node(str(node))
        pair = [(keys / name).read_bytes() for name in ("tls.key", "tls.crt")] if node else []
        credentials = grpc.ssl_channel_credentials((own / "ca.crt").read_bytes(), *pair)
        address = str(network.plan.one("chaincode", "org1").address)
        with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            return next(ChaincodeStub(channel).Connect(iter([]), timeout=30)).type

    assert first_message("org1-peer") == ChaincodeMessage.REGISTER
    for stranger in (None, "org2-peer"):
        with pytest.raises(grpc.RpcError):
            first_message(stranger)


def test_a_client_folder_from_a_newer_pocl_is_refused(network, tmp_path):
    folder = shutil.copytree(network.layout.client("org1"), tmp_path / "client")
    profile = folder / "client.json"
    profile.write_text(profile.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(LedgerError, match="not a Fabric client's folder that this pocl reads"):
        FabricLedger(folder)


def test_a_closed_ledger_says_so(ledger):
    ledger.close()
    with pytest.raises(LedgerError, match="has been closed"):
        ledger.read([NETWORK.key()])
