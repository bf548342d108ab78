"""Who may sign what, by the certificates in a channel's configuration."""

import math
from contextlib import suppress
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from fabric_protos.common import common_pb2 as common
from fabric_protos.common.configtx_pb2 import ConfigEnvelope
from fabric_protos.common.configuration_pb2 import Orderers
from fabric_protos.msp.identities_pb2 import SerializedIdentity
from fabric_protos.msp.msp_config_pb2 import FabricMSPConfig, MSPConfig

from pocl_ledger.errors import LedgerError


class BadEvidence(LedgerError):
    """The ledger's blocks are not what its organisations signed."""


class Consortium:
    def __init__(self, config: bytes) -> None:
        groups = ConfigEnvelope.FromString(config).config.channel_group.groups
        self._members = _authorities(groups["Application"])
        self._orderers = _authorities(groups["Orderer"])
        self._keys: dict[tuple[bytes, str], tuple[str, ec.EllipticCurvePublicKey]] = {}
        # Only SmartBFT lists its orderers here. Under Raft one orderer's word is enough.
        listed = Orderers.FromString(groups["Orderer"].values["Orderers"].value).consenter_mapping
        self._consenters = {
            each.id: SerializedIdentity(mspid=each.msp_id, id_bytes=each.identity)
            for each in listed
        }
        faulty = (len(listed) - 1) // 3
        self._quorum = math.ceil((len(listed) + faulty + 1) / 2) if listed else 1

    def check_ordered(self, header: bytes, signatures: bytes) -> None:
        """Enough orderers signed this block header."""
        metadata = common.Metadata.FromString(signatures)
        signers = set()
        for signed in metadata.signatures:
            if self._consenters:
                named = signed.identifier_header
                number = common.IdentifierHeader.FromString(named).identifier
                if number not in self._consenters:
                    raise BadEvidence(f"the channel has no orderer {number}")
                signer = self._consenters[number].SerializeToString()
            else:
                named = signed.signature_header
                signer = common.SignatureHeader.FromString(named).creator
            self._check(signer, "orderer", metadata.value + named + header, signed.signature)
            signers.add(signer)
        if len(signers) < self._quorum:
            raise BadEvidence(f"{len(signers)} orderers signed it, and {self._quorum} must")

    def check_created(self, header: Any, envelope: Any) -> None:
        """A member of the channel signed this transaction."""
        creator = common.SignatureHeader.FromString(header.signature_header).creator
        self._check(creator, "creator", envelope.payload, envelope.signature)

    def check_endorsed(self, action: Any) -> None:
        """The peers of a majority of organisations signed this response."""
        endorsers = set()
        for each in action.endorsements:
            # Fabric ignores a bad endorsement where the good ones suffice.
            with suppress(BadEvidence):
                message = action.proposal_response_payload + each.endorser
                endorsers.add(self._check(each.endorser, "peer", message, each.signature))
        if 2 * len(endorsers) <= len(self._members):
            raise BadEvidence(f"{len(endorsers)} of {len(self._members)} organisations endorsed it")

    def _check(self, identity: bytes, role: str, message: bytes, signature: bytes) -> str:
        if (identity, role) not in self._keys:
            self._keys[identity, role] = self._certified(identity, role)
        organisation, key = self._keys[identity, role]
        try:
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            raise BadEvidence(f"the signature of its {role} ({organisation}) is wrong") from None
        return organisation

    def _certified(self, identity: bytes, role: str) -> tuple[str, ec.EllipticCurvePublicKey]:
        named = SerializedIdentity.FromString(identity)
        authorities = (self._orderers if role == "orderer" else self._members).get(named.mspid, [])
        for authority in authorities:
            with suppress(InvalidSignature, TypeError, ValueError):
                certificate = x509.load_pem_x509_certificate(named.id_bytes)
                certificate.verify_directly_issued_by(authority)
                units = certificate.subject.get_attributes_for_oid(
                    x509.NameOID.ORGANIZATIONAL_UNIT_NAME
                )
                key = certificate.public_key()
                fits = role == "creator" or role in [unit.value for unit in units]
                if fits and isinstance(key, ec.EllipticCurvePublicKey):
                    return named.mspid, key
        raise BadEvidence(f"its {role} has no certificate for that from {named.mspid[:80]!r}")


def _authorities(group: Any) -> dict[str, list[x509.Certificate]]:
    found = {}
    for organisation in group.groups.values():
        msp = FabricMSPConfig.FromString(
            MSPConfig.FromString(organisation.values["MSP"].value).config
        )
        issuers = [*msp.root_certs, *msp.intermediate_certs]
        found[msp.name] = [x509.load_pem_x509_certificate(issuer) for issuer in issuers]
    return found
