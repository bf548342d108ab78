import copy
import hashlib

import pytest
from fabric_parts import transfer
from fabric_protos.common import common_pb2 as common
from fabric_protos.peer import transaction_pb2
from hypothesis import given, settings
from hypothesis import strategies as st

from pocl_chaincode import functions
from pocl_ledger.errors import BadEvidence, LedgerError
from pocl_ledger.fabric.archive import load_blocks, save_blocks
from pocl_ledger.fabric.client import CHAINCODE, Client
from pocl_ledger.fabric.evidence import header_bytes, verify
from pocl_ledger.fabric.transaction import Transaction

pytestmark = pytest.mark.fabric


@pytest.fixture(scope="module")
def history(network):
    """Ends on a batch that won a race, the one that lost it, and one more."""
    with network.ledger("org1", patience=30) as ledger:
        name, loser = ledger.gateway.endorse(CHAINCODE, [functions.WRITE, transfer()])
        ledger.require(transfer())
        ledger.gateway.submit(name, loser)
        assert ledger.gateway.status(name)[0] == "MVCC_READ_CONFLICT"
        ledger.require(transfer())
        return list(ledger.blocks())


@pytest.fixture
def blocks(history):
    return copy.deepcopy(history)


def signer(network, tmp_path, node):
    """A node's own key, as its dishonest operator would use it."""
    for file in network.layout.client("org1").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (key,) = (network.layout.node(node) / "msp/keystore").iterdir()
    (tmp_path / "identity.key").write_bytes(key.read_bytes())
    return Client(tmp_path).sign


@pytest.fixture
def reorder(network, tmp_path):
    """Put other envelopes in a block, with the orderer's help."""
    sign = signer(network, tmp_path, "org1-orderer1")

    def reorder(block, *envelopes):
        block.data.data[:] = [envelope.SerializeToString() for envelope in envelopes]
        block.metadata.metadata[common.TRANSACTIONS_FILTER] = bytes(len(envelopes))
        block.header.data_hash = hashlib.sha256(b"".join(block.data.data)).digest()
        metadata = common.Metadata.FromString(block.metadata.metadata[common.SIGNATURES])
        signed = metadata.signatures[0]
        signed.signature = sign(
            metadata.value + signed.signature_header + header_bytes(block.header)
        )
        block.metadata.metadata[common.SIGNATURES] = metadata.SerializeToString()

    return reorder


def last(blocks):
    return Transaction(common.Envelope.FromString(blocks[-1].data.data[0]))


def resigned(transaction, client):
    """The envelope of a transaction whose creator has changed its action."""
    body = transaction_pb2.Transaction.FromString(transaction.payload.data)
    body.actions[0].payload = transaction.action.SerializeToString()
    transaction.payload.data = body.SerializeToString()
    payload = transaction.payload.SerializeToString()
    return common.Envelope(payload=payload, signature=client.sign(payload))


def rejects(blocks, reason):
    with pytest.raises(BadEvidence, match=reason):
        list(verify(blocks))


def test_the_saved_blocks_give_the_same_entries_and_their_writes_give_the_state(
    history, ledger, tmp_path
):
    save_blocks(ledger.blocks(), tmp_path / "blocks")
    verified = list(verify(load_blocks(tmp_path / "blocks")))
    assert [entry for entry, _ in verified] == list(ledger.walk())
    assert len(verified) == 3
    state = {key: value for _, writes in verified for key, value in writes.items()}
    assert state == ledger.read(prefixes=[""])


def test_a_missing_block_is_found(blocks):
    del blocks[2]
    rejects(blocks, "block 2: it does not follow")
    rejects([], "no Fabric blocks")


def test_a_changed_call_is_found_by_each_check_in_turn(blocks, reorder, ledger):
    block = blocks[-1]
    block.data.data[0] = block.data.data[0].replace(b'"amount":1}', b'"amount":9}')
    rejects(blocks, "do not match its hash")
    block.header.data_hash = hashlib.sha256(block.data.data[0]).digest()
    rejects(blocks, "signature of its orderer")
    reorder(block, last(blocks).envelope)
    rejects(blocks, "signature of its creator")
    reorder(block, resigned(last(blocks), ledger.gateway.client))
    rejects(blocks, "not those that were endorsed")


def test_one_organisation_is_no_majority_however_often_it_signs(blocks, reorder, ledger):
    transaction = last(blocks)
    endorsements = transaction.action.action.endorsements
    endorsements[1].CopyFrom(endorsements[0])
    reorder(blocks[-1], resigned(transaction, ledger.gateway.client))
    rejects(blocks, "1 of 2 organisations endorsed")


def test_a_client_cannot_stand_in_for_its_peer(blocks, reorder, ledger):
    transaction, client = last(blocks), ledger.gateway.client
    action = transaction.action.action
    own = action.endorsements[transaction.endorsers.index("org1")]
    own.endorser = client.identity
    own.signature = client.sign(action.proposal_response_payload + client.identity)
    reorder(blocks[-1], resigned(transaction, client))
    rejects(blocks, "1 of 2 organisations endorsed")


def test_a_repeated_transaction_is_found(blocks, reorder):
    reorder(blocks[-1], last(blocks).envelope, last(blocks).envelope)
    rejects(blocks, "took effect twice")


def test_an_unsigned_block_is_found(blocks):
    blocks[-1].metadata.metadata[common.SIGNATURES] = b""
    rejects(blocks, "0 orderers signed it")


@pytest.mark.parametrize(
    ("place", "verdict", "reason"),
    [(-1, "MVCC_READ_CONFLICT", "marked as invalid"), (-2, "VALID", "read a stale")],
)
def test_the_peers_verdicts_are_recomputed(blocks, place, verdict, reason):
    code = transaction_pb2.TxValidationCode.Value(verdict)
    blocks[place].metadata.metadata[common.TRANSACTIONS_FILTER] = bytes([code])
    rejects(blocks, reason)


@pytest.fixture(scope="module")
def saved(history, tmp_path_factory):
    path = tmp_path_factory.mktemp("evidence") / "blocks"
    save_blocks(history, path)
    return path, path.read_bytes(), list(verify(history))


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_a_damaged_byte_is_reported_or_changes_nothing(saved, random):
    path, good, expected = saved
    damaged = bytearray(good)
    damaged[random.randrange(len(good))] ^= random.randrange(1, 256)
    path.write_bytes(damaged)
    try:
        found = list(verify(load_blocks(path)))
    except LedgerError:
        return
    assert found == expected


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda good: good[:-4], "cut short"),
        (lambda good: good[:-100], "cut short"),
        (lambda good: good + b"x", "goes on after"),
        (lambda good: good.replace(b"blocks 1\n", b"blocks 2\n", 1), "newer pocl"),
        (lambda good: b"", "not a file of Fabric blocks"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(saved, change, reason):
    path, good, _ = saved
    path.write_bytes(change(good))
    with pytest.raises(LedgerError, match=reason):
        list(load_blocks(path))
