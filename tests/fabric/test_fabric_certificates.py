"""Certificates that an organisation's own authority issued, and that no peer takes."""

from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fabric_protos.common.configtx_pb2 import ConfigGroup
from fabric_protos.msp.msp_config_pb2 import FabricMSPConfig, MSPConfig

from pocl_ledger.fabric.evidence.organisation import Organisation

KEY = ec.generate_private_key(ec.SECP256R1())
NAME = x509.Name.from_rfc4514_string("CN=org1")
OID = x509.BasicConstraints.oid
LEAF = x509.Extension(OID, True, x509.BasicConstraints(False, None))
GARBLED = x509.Extension(OID, True, x509.UnrecognizedExtension(OID, b"garbled"))


def certify(*extensions):
    life = datetime(2020, 1, 1), datetime(2040, 1, 1)
    builder = x509.CertificateBuilder(NAME, NAME, KEY.public_key(), 1, *life, list(extensions))
    return builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize("extensions", [(LEAF, LEAF), (GARBLED,)], ids=["twice", "garbled"])
def test_a_malformed_extension_makes_no_signer_and_stops_no_audit(extensions):
    msp = FabricMSPConfig(name="org1", root_certs=[certify()]).SerializeToString()
    group = ConfigGroup()
    group.values["MSP"].value = MSPConfig(config=msp).SerializeToString()
    assert Organisation(group).signer(certify(LEAF))
    assert Organisation(group).signer(certify(*extensions)) is None
