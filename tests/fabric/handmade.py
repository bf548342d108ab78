"""Transactions and blocks that pocl's own client would never make."""

import copy
import hashlib
from typing import NamedTuple

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from fabric_protos.common import common_pb2 as common
from fabric_protos.msp.identities_pb2 import SerializedIdentity
from fabric_protos.peer import transaction_pb2

from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.evidence import verify
from pocl_ledger.fabric.transaction import Transaction


class Holder(NamedTuple):
    """A certificate with its key."""

    organisation: str
    pem: bytes
    key: object

    @classmethod
    def of_node(cls, network, name):
        msp = network.layout.node(name) / "msp"
        (pem,), (key,) = (msp / "signcerts").iterdir(), (msp / "keystore").iterdir()
        (node,) = (node for node in network.plan.nodes if node.name == name)
        key = serialization.load_pem_private_key(key.read_bytes(), None)
        return cls(node.msp, pem.read_bytes(), key)

    @property
    def identity(self):
        return SerializedIdentity(mspid=self.organisation, id_bytes=self.pem).SerializeToString()

    def sign(self, message):
        if not isinstance(self.key, ec.EllipticCurvePrivateKey):
            return self.key.sign(message)
        r, s = utils.decode_dss_signature(self.key.sign(message, ec.ECDSA(hashes.SHA256())))
        return utils.encode_dss_signature(r, min(s, self.key.curve.group_order - s))


def sealed(payload, sender):
    return common.Envelope(payload=payload, signature=sender.sign(payload))


class Draft:
    """An endorsed transaction, open to change."""

    def __init__(self, envelope):
        opened = Transaction(envelope)
        self.payload, self.action, self.effect = opened.payload, opened.action, opened.effect
        self.header, self.response = opened.header, opened.response
        self.body = transaction_pb2.Transaction.FromString(self.payload.data)
        self.endorsements = self.action.action.endorsements
        self.tail = b""

    def endorse(self, *endorsers):
        """Have these sign it as it now is, in place of those who did."""
        signed = self.header.SerializeToString() + self.body.actions[0].header
        signed += self.action.chaincode_proposal_payload
        self.response.proposal_hash = hashlib.sha256(signed).digest()
        self.response.extension = self.effect.SerializeToString()
        response = self.response.SerializeToString()
        self.action.action.proposal_response_payload = response
        del self.endorsements[:]
        for each in endorsers:
            signature = each.sign(response + each.identity)
            self.endorsements.add(endorser=each.identity, signature=signature)

    def seal(self, sender):
        self.body.actions[0].payload = self.action.SerializeToString()
        self.payload.header.channel_header = self.header.SerializeToString()
        self.payload.data = self.body.SerializeToString()
        return sealed(self.payload.SerializeToString() + self.tail, sender)


def order(ledger, envelope):
    """Have an envelope ordered, and give its block once both peers have it."""
    gateway = ledger.gateway
    number = gateway.height()
    gateway.submit("handmade", envelope)
    while min(gateway.height("org1"), gateway.height("org2")) <= number:
        pass
    (block,) = gateway.blocks(number, number + 1)
    return block


def verdict(block):
    (code,) = block.metadata.metadata[common.TRANSACTIONS_FILTER]
    return transaction_pb2.TxValidationCode.Name(code)


def flipped(blocks, number):
    """The blocks, with the opposite verdict in one of them."""
    block = copy.deepcopy(blocks[number])
    valid = verdict(block) == "VALID"
    code = transaction_pb2.MVCC_READ_CONFLICT if valid else transaction_pb2.VALID
    block.metadata.metadata[common.TRANSACTIONS_FILTER] = bytes([code])
    return [*blocks[:number], block, *blocks[number + 1 :]]


def assert_only_the_peers_verdict_passes(blocks, number):
    list(verify(blocks))
    with pytest.raises(BadEvidence, match=rf"block {number}\b"):
        list(verify(flipped(blocks, number)))
