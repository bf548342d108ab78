"""Who may sign what, by the certificates and policies in a channel's configuration."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from fabric_protos.common import common_pb2 as common
from fabric_protos.common.configuration_pb2 import Orderers
from fabric_protos.msp.identities_pb2 import SerializedIdentity
from fabric_protos.msp.msp_principal_pb2 import MSPRole
from fabric_protos.peer.policy_pb2 import ApplicationPolicy
from google.protobuf.message import DecodeError

from pocl_ledger.errors import BadEvidence
from pocl_ledger.fabric.decoding import decode
from pocl_ledger.fabric.evidence.organisation import Organisation, Signer
from pocl_ledger.fabric.evidence.policies import satisfy, satisfy_named
from pocl_ledger.fabric.evidence.signatures import is_signed

Signed = tuple[bytes, bytes, bytes]
"""An identity, a message, and the one's signature of the other."""


class Consortium:
    """The organisations of a channel, under one of its configurations."""

    def __init__(self, config: Any) -> None:
        self.config = config
        groups = config.channel_group.groups
        if "Application" not in groups or "Orderer" not in groups:
            raise BadEvidence("its configuration lacks the peers or the orderers")
        organisations = {
            (section, group): Organisation(each)
            for section in ("Application", "Orderer")
            for group, each in groups[section].groups.items()
        }
        self.names = {path: each.name for path, each in organisations.items()}
        """Each organisation's name, by the path of its group in the configuration."""
        self.members = {
            self.names["Application", group]: group for group in groups["Application"].groups
        }
        """The group of each organisation that has peers."""
        self._organisations = {each.name: each for each in organisations.values()}
        # Only SmartBFT lists its orderers here, and their signatures name them by number.
        listed = groups["Orderer"].values.get("Orderers")
        self._consenters = {
            each.id: SerializedIdentity(mspid=each.msp_id, id_bytes=each.identity)
            for each in Orderers.FromString(listed.value if listed else b"").consenter_mapping
        }
        self._identify = lru_cache(1024)(self._read_identity)
        self._meet = cache(self._evaluate)

    def check_ordered(self, header: bytes, signatures: bytes) -> None:
        """Enough orderers signed this block header."""
        metadata = common.Metadata.FromString(signatures)
        signed = []
        for each in metadata.signatures:
            if named := each.signature_header:
                orderer = common.SignatureHeader.FromString(named).creator
            else:
                named = each.identifier_header
                number = common.IdentifierHeader.FromString(named).identifier
                orderer = self._consenters.get(number, SerializedIdentity()).SerializeToString()
            signed.append((orderer, metadata.value + named + header, each.signature))
        signers = self.signers(signed)
        if not self._meet(signers, policy_at("/Channel/Orderer/BlockValidation")):
            for each in signed:
                self._check("orderer", each)
            count = sum(MSPRole.ORDERER in signer.roles for signer in signers)
            raise BadEvidence(f"{count} orderers signed it, which is too few")

    def check_created(self, creator: bytes, envelope: Any) -> None:
        """A member of the channel signed this transaction."""
        self._check("creator", (creator, envelope.payload, envelope.signature))

    def check_endorsed(self, action: Any, policies: Iterable[bytes]) -> None:
        """Those who signed this response satisfy each of these encoded `ApplicationPolicy`."""
        response = action.proposal_response_payload
        signers = self.signers(
            (each.endorser, response + each.endorser, each.signature)
            for each in action.endorsements
        )
        if not all(self._meet(signers, policy) for policy in policies):
            count = len({each.organisation for each in signers if MSPRole.PEER in each.roles})
            raise BadEvidence(
                f"{count} of {len(self.members)} organisations endorsed it, short of its policy"
            )

    def signers(self, signed: Iterable[Signed]) -> tuple[Signer, ...]:
        """Each good signer once. Fabric ignores a bad signature where the good ones suffice."""
        found: dict[Signer, None] = {}
        for identity, message, signature in signed:
            signer = self._identify(identity)
            if signer and signer not in found and is_signed(signer.key, message, signature):
                found[signer] = None
        return tuple(found)

    def allows(self, signers: Sequence[Signer], path: str) -> bool:
        """A path that does not begin with /Channel/ starts there all the same."""
        name = path.removeprefix("/Channel/")
        return satisfy_named(signers, self.config.channel_group, name, self._identify)

    def _evaluate(self, signers: tuple[Signer, ...], encoded: bytes) -> bool:
        policy = ApplicationPolicy.FromString(encoded)
        if policy.HasField("signature_policy"):
            return satisfy(signers, policy.signature_policy, self._identify)
        return self.allows(signers, policy.channel_config_policy_reference)

    def _check(self, role: str, signed: Signed) -> None:
        identity, message, signature = signed
        signer = self._identify(identity)
        if not signer:
            raise BadEvidence(f"its {role} has no certificate from any of the organisations")
        if not is_signed(signer.key, message, signature):
            raise BadEvidence(f"the signature of its {role} ({signer.organisation}) is wrong")

    def _read_identity(self, identity: bytes) -> Signer | None:
        try:
            named = decode(SerializedIdentity, identity)
        except DecodeError:
            return None
        organisation = self._organisations.get(named.mspid)
        return organisation.signer(named.id_bytes) if organisation else None


@cache
def policy_at(path: str) -> bytes:
    """An encoded `ApplicationPolicy` that refers to one in the channel's configuration."""
    encoded: bytes = ApplicationPolicy(channel_config_policy_reference=path).SerializeToString()
    return encoded
