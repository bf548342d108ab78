"""Whether signers satisfy one of Fabric's policies. A policy that we cannot read admits nobody."""

from collections.abc import Callable, Sequence
from typing import Any

from fabric_protos.common.policies_pb2 import ImplicitMetaPolicy, Policy, SignaturePolicyEnvelope
from fabric_protos.msp.msp_principal_pb2 import MSPPrincipal, MSPRole

from pocl_ledger.fabric.evidence.organisation import Signer

Identify = Callable[[bytes], Signer | None]


def satisfy_named(signers: Sequence[Signer], group: Any, name: str, identify: Identify) -> bool:
    """`name` is the path from a group of the channel's configuration to a policy in it or below."""
    inner, slash, rest = name.partition("/")
    if slash:
        return inner in group.groups and satisfy_named(signers, group.groups[inner], rest, identify)
    if name not in group.policies:
        return False
    policy = group.policies[name].policy
    if policy.type == Policy.SIGNATURE:
        return satisfy(signers, SignaturePolicyEnvelope.FromString(policy.value), identify)
    if policy.type != Policy.IMPLICIT_META:
        return False
    meta = ImplicitMetaPolicy.FromString(policy.value)
    met = [
        satisfy_named(signers, each, meta.sub_policy, identify) for each in group.groups.values()
    ]
    needed = {meta.ANY: 1, meta.MAJORITY: len(met) // 2 + 1}.get(meta.rule, len(met))
    return not met or sum(met) >= needed


def satisfy(signers: Sequence[Signer], policy: Any, identify: Identify) -> bool:
    """Each rule uses up the first signer that fits it, even if another choice would meet more."""

    def left_by(rule: Any, unused: list[Signer]) -> list[Signer] | None:
        if rule.HasField("signed_by"):
            principal = policy.identities[rule.signed_by]
            used = next((each for each in unused if _fits(each, principal, identify)), None)
            return [each for each in unused if each != used] if used else None
        met = 0
        for inner in rule.n_out_of.rules:
            if (left := left_by(inner, unused)) is not None:
                met, unused = met + 1, left
        return unused if rule.HasField("n_out_of") and met >= rule.n_out_of.n else None

    return left_by(policy.rule, list(signers)) is not None


def _fits(signer: Signer, principal: Any, identify: Identify) -> bool:
    if principal.principal_classification == MSPPrincipal.ROLE:
        wanted = MSPRole.FromString(principal.principal)
        return wanted.msp_identifier == signer.organisation and wanted.role in signer.roles
    is_identity: bool = principal.principal_classification == MSPPrincipal.IDENTITY
    return is_identity and identify(principal.principal) == signer
