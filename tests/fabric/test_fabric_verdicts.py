"""Odd transactions go to real peers, and the offline check must agree with what they say."""

import base64
import hashlib
import ssl

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, utils
from fabric_parts import transfer
from fabric_protos.common import common_pb2 as common
from fabric_protos.common.policies_pb2 import SignaturePolicyEnvelope
from fabric_protos.ledger.rwset.kvrwset.kv_rwset_pb2 import HashedRWSet, KVRWSet
from fabric_protos.ledger.rwset.rwset_pb2 import TxReadWriteSet
from fabric_protos.peer.chaincode_event_pb2 import ChaincodeEvent
from fabric_protos.peer.proposal_pb2 import ChaincodeHeaderExtension
from handmade import (
    Draft,
    Holder,
    assert_only_the_peers_verdict_passes,
    flipped,
    order,
    verdict,
)

from pocl_chaincode import functions
from pocl_chaincode.encoding import encode
from pocl_ledger.errors import BadEvidence, LedgerError
from pocl_ledger.fabric.client import CHAINCODE
from pocl_ledger.fabric.evidence import verify
from pocl_ledger.fabric.transaction import batches

pytestmark = pytest.mark.fabric

UNENDORSED = "ENDORSEMENT_POLICY_FAILURE"
CASES = {}


def case(expected):
    """A change to a freshly endorsed batch, and the verdict that the peer gives it."""

    def register(change):
        CASES[change.__name__] = change, expected
        return change

    return register


def cases(change, **variants):
    for name, (value, expected) in variants.items():
        CASES[name] = lambda draft, scene, value=value: change(draft, scene, value), expected


class Scene:
    def __init__(self, network, ledger):
        self.ledger, self.client = ledger, ledger.gateway.client
        self.peers = [Holder.of_node(network, f"{name}-peer") for name in ("org1", "org2")]

    def draft(self, *arguments):
        arguments = arguments or (functions.WRITE, transfer())
        return Draft(self.ledger.gateway.endorse(CHAINCODE, arguments)[1])

    def order(self, draft):
        return order(self.ledger, draft.seal(self.client))


# What a client can do with its own key.


def resign(draft, scene, change):
    draft.endorsements[0].signature = change(draft.endorsements[0].signature)


def high_s(signature):
    r, s = utils.decode_dss_signature(signature)
    return utils.encode_dss_signature(r, ec.SECP256R1().group_order - s)


cases(
    resign,
    high_s=(high_s, UNENDORSED),
    bytes_after_a_signature=(lambda der: der + b"more", "VALID"),
    a_third_number_in_a_signature=(
        lambda der: bytes([0x30, der[1] + 3]) + der[2:] + b"\x02\x01\x01",
        "VALID",
    ),
    a_long_length_in_a_signature=(lambda der: b"\x30\x81" + der[1:], UNENDORSED),
    an_empty_signature=(lambda der: b"", UNENDORSED),
)


def append(draft, scene, tail):
    draft.tail = tail


cases(
    append,
    an_unknown_field=(b"\x78\x01", "VALID"),
    deeply_nested_unknown_groups=(b"\x7b" * 500 + b"\x7c" * 500, "VALID"),
    a_tag_of_seven_bytes=(b"\xf8\x80\x80\x80\x80\x80\x00\x01", "VALID"),
)


@case("VALID")
def a_garbled_endorsement_beside_enough_good_ones(draft, scene):
    draft.endorsements.add(endorser=b"\xff", signature=b"\xff")


@case("INVALID_ENDORSER_TRANSACTION")
def two_actions(draft, scene):
    draft.body.actions.add().CopyFrom(draft.body.actions[0])


@case("INVALID_ENDORSER_TRANSACTION")
def no_action_header(draft, scene):
    draft.body.actions[0].header = b""


@case("INVALID_ENDORSER_TRANSACTION")
def an_integer_of_more_than_64_bits(draft, scene):
    draft.body.MergeFromString(b"\x78" + b"\xff" * 9 + b"\x7f")


@case("BAD_PROPOSAL_TXID")
def another_nonce(draft, scene):
    sender = common.SignatureHeader(creator=scene.client.identity, nonce=b"another")
    draft.payload.header.signature_header = sender.SerializeToString()


@case("BAD_COMMON_HEADER")
def a_kind_that_peers_do_not_take(draft, scene):
    draft.header.type = common.MESSAGE


@case("DUPLICATE_TXID")
def an_id_that_a_garbled_transaction_used_up(draft, scene):
    garbled = scene.draft()
    garbled.header.tx_id = draft.header.tx_id
    scene.order(garbled)


@case("DUPLICATE_TXID")
def an_id_that_a_transaction_without_one_used_up(draft, scene):
    nameless = scene.draft()
    nameless.header.tx_id = ""
    nameless.payload.header.signature_header = draft.payload.header.signature_header
    scene.order(nameless)


@case("MVCC_READ_CONFLICT")
def a_lost_race(draft, scene):
    scene.order(scene.draft())


# What an organisation can do with its peer's key.


def reencode(draft, scene, change):
    ours, theirs = scene.peers
    draft.endorse(ours._replace(pem=change(ours.pem)), theirs)


def longer_certificate(pem):
    der = ssl.PEM_cert_to_DER_cert(pem.decode())
    return ssl.DER_cert_to_PEM_cert(
        der[:2] + (len(der) - 2).to_bytes(2) + der[4:] + b"\x05\x00"
    ).encode()


def bytes_after_certificate(pem):
    first, *_, last = pem.splitlines()
    der = ssl.PEM_cert_to_DER_cert(pem.decode())
    return b"\n".join([first, base64.b64encode(der + b"\x05\x00"), last])


cases(
    reencode,
    another_pem_label=(lambda pem: pem.replace(b"CERTIFICATE", b"PASSPORT"), "VALID"),
    pem_headers=(lambda pem: b"text\n" + pem.replace(b"-\n", b"-\r\na: b\n", 1), "VALID"),
    another_pem_block_first=(
        lambda pem: b"-----BEGIN A-----\nAAAA\n-----END A-----\n" + pem,
        UNENDORSED,
    ),
    a_broken_pem_block_first=(
        lambda pem: b"-----BEGIN A-----\nAAA\n-----END A-----\n" + pem,
        "VALID",
    ),
    pem_in_the_middle_of_a_line=(lambda pem: b"text" + pem, UNENDORSED),
    a_fourth_element_in_a_certificate=(longer_certificate, "VALID"),
    bytes_after_a_certificate=(bytes_after_certificate, UNENDORSED),
)


def only(draft, space=CHAINCODE, collection="_implicit_org_org1", public=None, **private):
    """Replace all that it read and wrote."""
    hashed = {"collection_name": collection, "hashed_rwset": encoded(HashedRWSet, private)}
    spaces = [{"namespace": space, "collection_hashed_rwset": [hashed]}]
    if public:
        spaces.append({"namespace": public[0], "rwset": encoded(KVRWSet, public[1])})
    draft.effect.results = TxReadWriteSet(ns_rwset=spaces).SerializeToString()


def encoded(kind, fields):
    return kind(**fields).SerializeToString()


def hashed_write(key):
    return {"key_hash": hashlib.sha256(key).digest(), "value_hash": b"value"}


def write_privately(draft, scene, options):
    only(draft, hashed_writes=[hashed_write(b"key")], **options)
    draft.endorse(scene.peers[0])


cases(
    write_privately,
    its_own_private_key=({}, "VALID"),
    anothers_private_key=({"collection": "_implicit_org_org2"}, UNENDORSED),
    a_private_key_of_another_chaincode=({"space": "_lifecycle"}, UNENDORSED),
    a_stale_private_key=(
        {"hashed_reads": [{"key_hash": hashed_write(b"key")["key_hash"]}]},
        "MVCC_READ_CONFLICT",
    ),
    a_missing_key_at_version_zero=(
        {"hashed_reads": [{"key_hash": b"missing", "version": {}}]},
        "MVCC_READ_CONFLICT",
    ),
    a_public_key_too=(
        {"public": ("_lifecycle", {"writes": [{"key": "a", "value": b"b"}]})},
        UNENDORSED,
    ),
)


# What a majority of organisations can do.


@case("BAD_COMMON_HEADER")
def an_epoch(draft, scene):
    draft.header.epoch = 1
    draft.endorse(*scene.peers)


def set_version(draft, scene, version):
    draft.effect.chaincode_id.version = version
    draft.endorse(*scene.peers)


cases(set_version, no_version=("", "INVALID_CHAINCODE"), another_version=("other", "VALID"))


@case("INVALID_CHAINCODE")
def a_call_of_another_chaincode(draft, scene):
    draft.header.extension = encoded(ChaincodeHeaderExtension, {"chaincode_id": {"name": "other"}})
    draft.endorse(*scene.peers)


@case("INVALID_OTHER_REASON")
def an_event_of_another_chaincode(draft, scene):
    draft.effect.events = encoded(ChaincodeEvent, {"chaincode_id": "other"})
    draft.endorse(*scene.peers)


def also_write(draft, scene, space):
    written = encoded(KVRWSet, {"writes": [{"key": "a", "value": b"b"}]})
    draft.effect.results += encoded(
        TxReadWriteSet, {"ns_rwset": [{"namespace": space, "rwset": written}]}
    )
    draft.endorse(*scene.peers)


cases(
    also_write,
    a_chaincode_listed_twice=(CHAINCODE, "ILLEGAL_WRITESET"),
    a_write_to_an_unknown_chaincode=("other", "INVALID_CHAINCODE"),
    a_write_to_a_system_chaincode=("cscc", "INVALID_CHAINCODE"),
)


def doubtful_transactions(scene):
    """Those whose verdict rests on what the check does not follow."""
    scan = functions.READ, encode(functions.Query((), ("",)))
    yield "a_scan", scene.draft(*scan)
    late = scene.draft(*scan)
    scene.order(scene.draft())
    yield "a_late_scan", late

    guard, by_anyone = scene.draft(), scene.draft()
    anyone = encoded(SignaturePolicyEnvelope, {"rule": {"n_out_of": {"n": 0}}})
    write = hashed_write(b"guarded")
    entry = {"name": "VALIDATION_PARAMETER", "value": anyone}
    metadata = {"key_hash": write["key_hash"], "entries": [entry]}
    only(guard, hashed_writes=[write], metadata_writes=[metadata])
    guard.endorse(scene.peers[0])
    yield "a_policy_on_a_key", guard
    only(by_anyone, hashed_writes=[write])
    by_anyone.endorse()
    yield "a_write_under_that_policy", by_anyone

    prying = scene.draft()
    config = {"reads": [{"key": "CHANNEL_CONFIG_ENV_BYTES"}]}
    only(prying, hashed_writes=[hashed_write(b"other")], public=("", config))
    prying.endorse(scene.peers[0])
    yield "a_read_of_the_peers_own_storage", prying


@pytest.fixture(scope="module")
def history(network):
    """The ledger's blocks, and the number of each case's."""
    with network.ledger("org1", patience=30) as ledger:
        scene, numbers = Scene(network, ledger), {}
        for name, (change, _) in CASES.items():
            draft = scene.draft()
            change(draft, scene)
            numbers[name] = scene.order(draft).header.number
        for name, draft in doubtful_transactions(scene):
            numbers[name] = scene.order(draft).header.number
        ledger.require(transfer())
        return list(ledger.blocks()), numbers


@pytest.mark.parametrize("name", CASES)
def test_the_peers_verdict_passes_and_the_opposite_fails(history, name):
    blocks, numbers = history
    assert verdict(blocks[numbers[name]]) == CASES[name][1]
    assert_only_the_peers_verdict_passes(blocks, numbers[name])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a_scan", "VALID"),
        ("a_late_scan", "PHANTOM_READ_CONFLICT"),
        ("a_policy_on_a_key", "VALID"),
        ("a_write_under_that_policy", "VALID"),
        ("a_read_of_the_peers_own_storage", "MVCC_READ_CONFLICT"),
    ],
)
def test_a_verdict_that_is_not_recomputed_has_no_bearing_on_the_batches(history, name, expected):
    blocks, numbers = history
    assert verdict(blocks[numbers[name]]) == expected
    assert list(verify(flipped(blocks, numbers[name]))) == list(verify(blocks))


def test_the_batches_among_them_give_the_peers_state(history, ledger):
    verified = list(verify(ledger.blocks()))
    assert [entry for entry, _ in verified] == list(ledger.walk())
    state = {key: value for _, writes in verified for key, value in writes.items()}
    assert state == ledger.read(prefixes=[""])


def test_outcomes_that_one_organisation_alone_endorsed_are_no_batch(history):
    blocks, numbers = history
    assert batches(blocks[numbers["its_own_private_key"]]) == []


def test_a_listener_hears_no_outcomes_that_one_organisation_alone_endorsed(
    history, network, ledger
):
    start = ledger.checkpoint()
    assert ledger.events(start, 0) == []
    scene = Scene(network, ledger)
    forged = scene.draft()
    only(forged, hashed_writes=[hashed_write(b"for the listener")])
    forged.endorse(scene.peers[0])
    assert verdict(scene.order(forged)) == "VALID"
    (real,) = ledger.require(transfer())
    assert [event.outcomes for event in ledger.events(start, 10)] == [(real,)]


def test_a_proposal_whose_header_has_a_second_time_is_not_endorsed(ledger, monkeypatch):
    plain = ledger.gateway.client.header

    def with_tail(*given):
        transaction, header = plain(*given)
        time = common.ChannelHeader.FromString(header.channel_header).timestamp
        header.channel_header += common.ChannelHeader(timestamp=time).SerializeToString()
        return transaction, header

    monkeypatch.setattr(ledger.gateway.client, "header", with_tail)
    with pytest.raises(LedgerError, match="not in its plain encoding"):
        ledger.gateway.endorse(CHAINCODE, (functions.WRITE, transfer()))


def test_a_hidden_definition_of_the_chaincode_is_found(history):
    blocks, _ = history
    founding = next(block.header.number for block in blocks if batches(block))
    assert_only_the_peers_verdict_passes(blocks, founding - 1)


def test_a_batch_whose_verdict_cannot_be_recomputed_fails_either_way(history, network, ledger):
    scene = Scene(network, ledger)
    draft = scene.draft()
    scan = {"range_queries_info": [{"start_key": "a", "end_key": "b", "itr_exhausted": True}]}
    space = {"namespace": "other", "rwset": encoded(KVRWSet, scan)}
    draft.effect.results += encoded(TxReadWriteSet, {"ns_rwset": [space]})
    draft.endorse(*scene.peers)
    number = scene.order(draft).header.number
    blocks = list(ledger.blocks())
    for either in blocks, flipped(blocks, number):
        with pytest.raises(BadEvidence, match=f"block {number}: only a peer can tell"):
            list(verify(either))
