"""Whom an organisation has certified, and for which roles: what Fabric calls its MSP."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from fabric_protos.msp.msp_config_pb2 import FabricMSPConfig, MSPConfig
from fabric_protos.msp.msp_principal_pb2 import MSPRole

from pocl_ledger.fabric.evidence.signatures import read_certificate


@dataclass(frozen=True)
class Signer:
    """The holder of a valid certificate."""

    organisation: str
    certified: bytes
    """The signed part of its certificate, which is the same however the rest is encoded."""
    roles: frozenset[int] = field(compare=False)
    key: CertificatePublicKeyTypes = field(compare=False)


class Organisation:
    def __init__(self, group: Any) -> None:
        msp = FabricMSPConfig.FromString(MSPConfig.FromString(group.values["MSP"].value).config)
        self.name: str = msp.name
        intermediates = [read_certificate(pem) for pem in msp.intermediate_certs]
        # An authority that certified another one may certify no signer.
        self._authorities = {
            authority
            for authority in (*map(read_certificate, msp.root_certs), *intermediates)
            if not any(_issued(authority, each) for each in intermediates)
        }
        self._admins = {read_certificate(pem).tbs_certificate_bytes for pem in msp.admins}
        self._revocations = [
            x509.load_pem_x509_crl(raw) if b"-----BEGIN" in raw else x509.load_der_x509_crl(raw)
            for raw in msp.revocation_list
        ]
        units = msp.fabric_node_ous
        self._has_units: bool = units.enable
        self._units = {
            MSPRole.CLIENT: units.client_ou_identifier,
            MSPRole.PEER: units.peer_ou_identifier,
            MSPRole.ADMIN: units.admin_ou_identifier,
            MSPRole.ORDERER: units.orderer_ou_identifier,
        }

    def signer(self, pem: bytes) -> Signer | None:
        """The holder of a certificate, if it is valid. Like a peer, we never ask if it expired."""
        # Its parts are parsed only when they are used, so any step can find it malformed.
        with suppress(ValueError, x509.DuplicateExtension, UnsupportedAlgorithm):
            return self._holder(read_certificate(pem))
        return None

    def _holder(self, certificate: x509.Certificate) -> Signer | None:
        issuers = [each for each in self._authorities if _issued(each, certificate)]
        if len(issuers) != 1 or _is_authority(certificate) or self._revoked(certificate, *issuers):
            return None
        roles = {MSPRole.MEMBER}
        if self._has_units:
            role = self._role(certificate, *issuers)
            if role is None:
                return None
            roles.add(role)
        certified = certificate.tbs_certificate_bytes
        if certified in self._admins:
            roles.add(MSPRole.ADMIN)
        return Signer(self.name, certified, frozenset(roles), certificate.public_key())

    def _role(self, certificate: x509.Certificate, issuer: x509.Certificate) -> int | None:
        """A certificate must name one role, and come from the authority that may grant it."""
        names = certificate.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATIONAL_UNIT_NAME)
        roles: list[int] = [
            role
            for name in names
            for role, unit in self._units.items()
            if name.value == unit.organizational_unit_identifier
        ]
        if len(roles) != 1:
            return None
        pem = self._units[roles[0]].certificate
        if pem and read_certificate(pem).tbs_certificate_bytes != issuer.tbs_certificate_bytes:
            return None
        return roles[0]

    def _revoked(self, certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
        key: Any = issuer.public_key()
        return any(
            revoked.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None
            and revoked.is_signature_valid(key)
            for revoked in self._revocations
        )


def _issued(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (InvalidSignature, UnsupportedAlgorithm, TypeError, ValueError):
        return False
    moment = certificate.not_valid_before_utc + timedelta(seconds=1)
    return authority.not_valid_before_utc <= moment <= authority.not_valid_after_utc


def _is_authority(certificate: x509.Certificate) -> bool:
    values = (extension.value for extension in certificate.extensions)
    return any(isinstance(value, x509.BasicConstraints) and value.ca for value in values)
