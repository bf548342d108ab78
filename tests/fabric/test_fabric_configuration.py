"""The offline check follows real updates of the channel, and refuses forged ones."""

import copy
import hashlib
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding
from fabric_parts import transfer
from fabric_protos.common import common_pb2 as common
from fabric_protos.common import configtx_pb2 as configtx
from fabric_protos.msp.msp_config_pb2 import FabricMSPConfig, MSPConfig
from handmade import Draft, Holder, assert_only_the_peers_verdict_passes, order, sealed, verdict

from pocl_chaincode import functions
from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.client import CHAINCODE, CHANNEL, Client
from pocl_ledger.fabric.evidence import block_hash, header_bytes, verify
from pocl_ledger.fabric.transaction import Transaction

pytestmark = pytest.mark.fabric

DAY = timedelta(days=1)


class Authority:
    """One of org3, which has no nodes: the test endorses for it."""

    def __init__(self, name):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.pem = self._certify(self._name, self._key, ca=True)

    def issue(self, *roles, key=None, ca=False):
        key = key or ec.generate_private_key(ec.SECP256R1())
        name = ",".join(["CN=holder", *(f"OU={role}" for role in roles)])
        return Holder("org3", self._certify(x509.Name.from_rfc4514_string(name), key, ca), key)

    def revoke(self, holder):
        now, serial = datetime.now(UTC), x509.load_pem_x509_certificate(holder.pem).serial_number
        revoked = x509.RevokedCertificateBuilder(serial, now).build()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = x509.CertificateRevocationListBuilder(self._name, now, now + DAY)
        builder = builder.add_revoked_certificate(revoked).add_extension(issuer, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def _certify(self, name, key, ca):
        now, public = datetime.now(UTC), key.public_key()
        builder = (
            x509.CertificateBuilder(
                self._name, name, public, x509.random_serial_number(), now - DAY, now + DAY
            )
            .add_extension(x509.BasicConstraints(ca, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def msp(*authorities, name="org3", revoked=()):
    """Only the last authority may certify a peer."""
    units = {
        f"{role}_ou_identifier": {"organizational_unit_identifier": role}
        for role in ("client", "peer", "admin", "orderer")
    }
    units["peer_ou_identifier"]["certificate"] = authorities[-1].pem
    config = FabricMSPConfig(
        name=name,
        root_certs=[each.pem for each in authorities],
        revocation_list=revoked,
        fabric_node_ous={"enable": True, **units},
    )
    return MSPConfig(config=config.SerializeToString()).SerializeToString()


def opened(block):
    return Transaction(common.Envelope.FromString(block.data.data[0]))


def config_in(blocks):
    last = [each for each in map(opened, blocks) if each.header.type == common.CONFIG][-1]
    return configtx.ConfigEnvelope.FromString(last.payload.data).config


def application(config):
    return config.channel_group.groups["Application"]


def adding_org3(config, authority):
    config = copy.deepcopy(config)
    group = application(config).groups["org3"]
    group.CopyFrom(application(config).groups["org2"])
    del group.values["AnchorPeers"]
    group.values["MSP"].value = msp(authority)
    for each in group.policies.values():
        each.policy.value = each.policy.value.replace(b"org2", b"org3")
    application(config).version += 1
    return config


def removing(config, name):
    config = copy.deepcopy(config)
    del application(config).groups[name]
    application(config).version += 1
    return config


def setting_msp(config, name, value):
    config = copy.deepcopy(config)
    element = application(config).groups[name].values["MSP"]
    element.value = value
    element.version += 1
    return config


def update(before, after, signers, sender, channel=CHANNEL):
    change = configtx.ConfigUpdate(
        channel_id=channel, read_set=before.channel_group, write_set=after.channel_group
    )
    signed = configtx.ConfigUpdateEnvelope(config_update=change.SerializeToString())
    for each in signers:
        header = common.SignatureHeader(creator=each.identity, nonce=b"nonce").SerializeToString()
        signature = each.sign(header + signed.config_update)
        signed.signatures.add(signature_header=header, signature=signature)
    _, header = sender.header(common.CONFIG_UPDATE, CHANNEL)
    payload = common.Payload(header=header, data=signed.SerializeToString())
    return sealed(payload.SerializeToString(), sender)


@pytest.fixture(scope="module")
def admins(network):
    return [Client(network.layout.operator(name)) for name in ("org1", "org2")]


@pytest.fixture(scope="module")
def history(network, admins):
    """Org3 joins, renews its certificates, and leaves. Gives the blocks and each event's number."""
    numbers = {}
    with network.ledger("org1", patience=30) as ledger:
        client, peer = ledger.gateway.client, Holder.of_node(network, "org1-peer")

        def change(name, signers, edit, *arguments):
            before = config_in(ledger.blocks())
            envelope = update(before, edit(before, *arguments), signers, client)
            numbers[name] = order(ledger, envelope).header.number

        def endorse(name, holder):
            call = [functions.WRITE, transfer()]
            draft = Draft(ledger.gateway.endorse(CHAINCODE, call, ["org1"])[1])
            draft.endorse(peer, holder)
            numbers[name] = order(ledger, draft.seal(client)).header.number

        old, new = Authority("old"), Authority("new")
        first, second, third = old.issue("peer"), new.issue("peer"), new.issue("peer")
        admin = old.issue("admin")
        endorse("before it joined", first)
        change("joined", admins, adding_org3, old)
        endorse("a new member", first)
        endorse("ed25519", old.issue("peer", key=ed25519.Ed25519PrivateKey.generate()))
        endorse("p-384", old.issue("peer", key=ec.generate_private_key(ec.SECP384R1())))
        endorse("two roles", old.issue("peer", "client"))
        endorse("an authority", old.issue("peer", ca=True))
        change("renewed", [admin], setting_msp, "org3", msp(old, new, revoked=[new.revoke(third)]))
        endorse("the old certificate", first)
        endorse("the new certificate", second)
        endorse("a revoked certificate", third)
        change("left", [admins[0], admin], removing, "org3")
        endorse("after it left", second)
        ledger.require(transfer())
        return list(ledger.blocks()), numbers


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("before it joined", False),
        ("joined", True),
        ("a new member", True),
        ("ed25519", True),
        ("p-384", True),
        ("two roles", False),
        ("an authority", False),
        ("renewed", True),
        ("the old certificate", False),
        ("the new certificate", True),
        ("a revoked certificate", False),
        ("left", True),
        ("after it left", False),
    ],
)
def test_the_check_follows_the_peer_through_real_updates(history, name, counts):
    blocks, numbers = history
    assert (verdict(blocks[numbers[name]]) == "VALID") == counts
    assert_only_the_peers_verdict_passes(blocks, numbers[name])


class Forger:
    """An orderer that adds a configuration block of its own to the ledger."""

    def __init__(self, network, blocks):
        self._orderer, self._blocks = Holder.of_node(network, "org1-orderer1"), blocks
        self._client = Client(network.layout.client("org1"))
        self.config = config_in(blocks)

    def update(self, after, signers, channel=CHANNEL):
        return update(self.config, after, signers, self._client, channel)

    def blocks(self, config, last_update, step=1):
        proposed = configtx.ConfigEnvelope(config=config, last_update=last_update)
        proposed.config.sequence = self.config.sequence + step
        _, header = self._client.header(common.CONFIG, CHANNEL)
        sender = common.SignatureHeader(creator=self._orderer.identity, nonce=b"nonce")
        header.signature_header = sender.SerializeToString()
        payload = common.Payload(header=header, data=proposed.SerializeToString())
        raw = sealed(payload.SerializeToString(), self._orderer).SerializeToString()
        block = copy.deepcopy(self._blocks[-1])
        block.data.data[:] = [raw]
        block.header.number += 1
        block.header.previous_hash = bytes.fromhex(block_hash(self._blocks[-1]))
        block.header.data_hash = hashlib.sha256(raw).digest()
        metadata = common.Metadata.FromString(block.metadata.metadata[common.SIGNATURES])
        (signed,) = metadata.signatures
        message = metadata.value + signed.signature_header + header_bytes(block.header)
        signed.signature = self._orderer.sign(message)
        block.metadata.metadata[common.SIGNATURES] = metadata.SerializeToString()
        return [*self._blocks, block]

    def is_refused(self, reason, *arguments, **options):
        with pytest.raises(BadEvidence, match=f"block {len(self._blocks)}: .*{reason}"):
            list(verify(self.blocks(*arguments, **options)))


@pytest.fixture
def forger(network, history):
    return Forger(network, history[0])


def test_a_configuration_needs_an_update(forger):
    forger.is_refused("without the update", removing(forger.config, "org2"), None)


def test_an_update_needs_the_administrators_of_a_majority(forger, admins, network):
    alone = removing(forger.config, "org2")
    list(verify(forger.blocks(alone, forger.update(alone, admins))))
    clients = [Client(network.layout.client(name)) for name in ("org1", "org2")]
    for signers in [], admins[:1], admins[:1] * 2, clients:
        forger.is_refused("meet /Channel/Application/Admins", alone, forger.update(alone, signers))


def test_a_configuration_must_be_what_the_signed_update_makes(forger, admins):
    signed = adding_org3(forger.config, Authority("agreed"))
    for config in adding_org3(forger.config, Authority("other")), removing(forger.config, "org2"):
        forger.is_refused("not what the signed update makes", config, forger.update(signed, admins))


def test_a_change_that_keeps_its_version_is_no_part_of_an_update(forger, admins):
    config = setting_msp(forger.config, "org1", msp(Authority("own"), name="org1"))
    application(config).groups["org2"].values["MSP"].value = msp(Authority("own"), name="org2")
    forger.is_refused("not what the signed", config, forger.update(config, admins[:1]))


def test_an_organisation_cannot_change_anothers_certificates(forger, admins):
    config = setting_msp(forger.config, "org2", msp(Authority("own"), name="org2"))
    forger.is_refused("meet /Channel/Application/org2/", config, forger.update(config, admins[:1]))


def test_an_organisation_cannot_take_anothers_name(forger, admins):
    config = setting_msp(forger.config, "org1", msp(Authority("own"), name="org2"))
    forger.is_refused("renames the organisation org1", config, forger.update(config, admins[:1]))


def test_an_organisation_cannot_be_added_without_changing_its_group(forger):
    config = adding_org3(forger.config, Authority("own"))
    application(config).version -= 1
    forger.is_refused("adds to a group", config, forger.update(config, []))


def test_an_update_counts_once_in_its_turn_and_on_its_channel(forger, admins, history):
    blocks, numbers = history
    joined = configtx.ConfigEnvelope.FromString(opened(blocks[numbers["joined"]]).payload.data)
    forger.is_refused("another version", joined.config, joined.last_update)
    alone = removing(forger.config, "org2")
    forger.is_refused("next in sequence", alone, forger.update(alone, admins), step=2)
    forger.is_refused("another channel", alone, forger.update(alone, admins, channel="other"))
    forger.is_refused("changes nothing", forger.config, forger.update(forger.config, admins))
    application(alone).version += 1
    forger.is_refused("out of turn", alone, forger.update(alone, admins))
