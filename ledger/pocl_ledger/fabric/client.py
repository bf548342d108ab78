"""Who we are to Fabric: a folder that names a peer, and holds the keys to talk to it."""

import hashlib
import secrets
import ssl
from pathlib import Path
from typing import Any, Literal

import grpc
import msgspec
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from fabric_protos.common.common_pb2 import ChannelHeader, Header, SignatureHeader
from fabric_protos.msp.identities_pb2 import SerializedIdentity

from pocl_chaincode.encoding import Record
from pocl_chaincode.functions import MAX_MESSAGE_BYTES
from pocl_ledger.errors import LedgerError

CHANNEL = "pocl"
CHAINCODE = "pocl"

_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551

_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_metadata_size": 1 << 20,
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    # Pings keep an idle connection open through firewalls, and notice one that died in silence.
    "grpc.keepalive_time_ms": 15_000,
    "grpc.keepalive_timeout_ms": 15_000,
    "grpc.http2.ping_timeout_ms": 15_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
}


class Profile(Record, frozen=True):
    """`client.json`. Beside it lie `identity.{crt,key}`, `tls.{crt,key}` and `ca.crt`."""

    format: Literal[1]
    organisation: str
    peer: str


class Client:
    def __init__(self, folder: Path) -> None:
        try:
            profile = msgspec.json.decode((folder / "client.json").read_bytes(), type=Profile)
            key = serialization.load_pem_private_key((folder / "identity.key").read_bytes(), None)
            certificate = (folder / "identity.crt").read_bytes()
            tls = [(folder / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
            self._tls_hash = hashlib.sha256(ssl.PEM_cert_to_DER_cert(tls[2].decode())).digest()
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise LedgerError(
                f"{folder} is not a Fabric client's folder that this pocl reads: {error}"
            ) from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
            raise LedgerError(f"{folder / 'identity.key'} must be an ECDSA key on P-256")
        self.organisation = profile.organisation
        self.peer = profile.peer
        self.identity: bytes = SerializedIdentity(
            mspid=profile.organisation, id_bytes=certificate
        ).SerializeToString()
        self._key = key
        self._credentials = grpc.ssl_channel_credentials(*tls)

    def connect(self) -> Any:
        return grpc.secure_channel(self.peer, self._credentials, list(_OPTIONS.items()))

    def sign(self, message: bytes) -> bytes:
        r, s = utils.decode_dss_signature(self._key.sign(message, ec.ECDSA(hashes.SHA256())))
        # Of the two values of s that verify, Fabric takes only the lower.
        return utils.encode_dss_signature(r, min(s, _P256_ORDER - s))

    def header(self, kind: int, channel: str, extension: bytes = b"") -> tuple[str, Any]:
        """A new transaction's id, and the header that dates it and names us."""
        nonce = secrets.token_bytes(24)
        transaction = hashlib.sha256(nonce + self.identity).hexdigest()
        where = ChannelHeader(
            type=kind,
            channel_id=channel,
            tx_id=transaction,
            extension=extension,
            tls_cert_hash=self._tls_hash,
        )
        where.timestamp.GetCurrentTime()
        who = SignatureHeader(creator=self.identity, nonce=nonce)
        return transaction, Header(
            channel_header=where.SerializeToString(), signature_header=who.SerializeToString()
        )
