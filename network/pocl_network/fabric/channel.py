"""The channel's first block: its organisations, its policies and how it orders."""

from pathlib import Path

import yaml

from pocl_ledger.fabric.client import CHANNEL
from pocl_network.fabric import programs
from pocl_network.fabric.certificates import Certificates
from pocl_network.spec.plan import Plan

_Section = dict[str, object]


def genesis_block(plan: Plan, certificates: Certificates, scratch: Path) -> bytes:
    profile = {
        "Capabilities": {"V3_0": True},
        "Policies": _delegated(),
        "Orderer": _ordering(plan, certificates),
        "Application": {
            "Capabilities": {"V2_5": True},
            "Organizations": [_member(plan, certificates, name) for name in plan.organisations],
            "Policies": _delegated(
                Endorsement="MAJORITY Endorsement",
                LifecycleEndorsement="MAJORITY Endorsement",
            ),
        },
    }
    (scratch / "configtx.yaml").write_text(yaml.safe_dump({"Profiles": {CHANNEL: profile}}))
    arguments = ("-profile", CHANNEL, "-channelID", CHANNEL, "-outputBlock", "genesis.block")
    programs.run("configtxgen", *arguments, config=scratch)
    return (scratch / "genesis.block").read_bytes()


def _member(plan: Plan, certificates: Certificates, name: str) -> _Section:
    peer = plan.one("peer", name).address
    roles = {"Readers": "member", "Writers": "member", "Admins": "admin", "Endorsement": "peer"}
    anchors = [{"Host": peer.host, "Port": peer.port}]
    return _organisation(certificates, name, roles) | {"AnchorPeers": anchors}


def _ordering(plan: Plan, certificates: Certificates) -> _Section:
    endpoints: dict[str, list[str]] = {}
    for node in plan.all("orderer"):
        endpoints.setdefault(node.msp, []).append(str(node.address))
    roles = {"Readers": "member", "Writers": "orderer", "Admins": "admin"}
    consensus = _smartbft if plan.description.consensus == "smartbft" else _raft
    return consensus(plan, certificates) | {
        "Capabilities": {"V2_0": True},
        "Organizations": [
            _organisation(certificates, msp, roles) | {"OrdererEndpoints": addresses}
            for msp, addresses in endpoints.items()
        ],
        "Policies": _delegated(BlockValidation="ANY Writers"),
        # Calls are batched before they reach Fabric, so each transaction is a block at once.
        "BatchTimeout": "2ms",
        "BatchSize": {
            "MaxMessageCount": 1,
            "AbsoluteMaxBytes": 64 << 20,
            "PreferredMaxBytes": 64 << 20,
        },
    }


def _raft(plan: Plan, certificates: Certificates) -> _Section:
    consenters = _consenters(plan, certificates)
    # After a restart even a lone orderer waits out an election.
    options = {
        "TickInterval": "100ms",
        "ElectionTick": 20 if len(consenters) > 1 else 2,
        "HeartbeatTick": 1,
    }
    return {"OrdererType": "etcdraft", "EtcdRaft": {"Consenters": consenters, "Options": options}}


def _smartbft(plan: Plan, certificates: Certificates) -> _Section:
    pairs = zip(plan.all("orderer"), _consenters(plan, certificates), strict=True)
    return {
        "OrdererType": "BFT",
        "ConsenterMapping": [
            where | {"ID": number, "MSPID": node.msp, "Identity": str(certificates.identity(node))}
            for number, (node, where) in enumerate(pairs, 1)
        ],
        "SmartBFT": {
            "RequestBatchMaxCount": 1,
            "RequestBatchMaxBytes": 64 << 20,
            "RequestBatchMaxInterval": "2ms",
            "IncomingMessageBufferSize": 200,
            "RequestPoolSize": 400,
            "RequestForwardTimeout": "1s",
            "RequestComplainTimeout": "4s",
            "RequestAutoRemoveTimeout": "1m",
            "ViewChangeResendInterval": "1s",
            "ViewChangeTimeout": "10s",
            "LeaderHeartbeatTimeout": "10s",
            "LeaderHeartbeatCount": 10,
            "CollectTimeout": "1s",
        },
    }


def _consenters(plan: Plan, certificates: Certificates) -> list[_Section]:
    return [
        {
            "Host": node.address.host,
            "Port": node.address.port,
            "ClientTLSCert": str(certificates.tls(node)),
            "ServerTLSCert": str(certificates.tls(node)),
        }
        for node in plan.all("orderer")
    ]


def _organisation(certificates: Certificates, msp: str, roles: dict[str, str]) -> _Section:
    policies = {
        name: {"Type": "Signature", "Rule": f"OR('{msp}.{role}')"} for name, role in roles.items()
    }
    return {"Name": msp, "ID": msp, "MSPDir": str(certificates.msp(msp)), "Policies": policies}


def _delegated(**more: str) -> _Section:
    """Policies that count the like-named policies of the level below."""
    rules = {"Readers": "ANY Readers", "Writers": "ANY Writers", "Admins": "MAJORITY Admins"} | more
    return {name: {"Type": "ImplicitMeta", "Rule": rule} for name, rule in rules.items()}
