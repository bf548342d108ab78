"""The configuration of a peer and of an orderer. Paths start at the node's own folder."""

from pathlib import Path

import yaml

from pocl_ledger.files import write_file
from pocl_network.spec.description import LOOPBACK
from pocl_network.spec.plan import Hosting, Node

# A node's operations server cannot be switched off, and lets whoever reaches it set the log level.
# So unless the runtime needs it for health checks, it hides here behind mutual TLS.
_ANY_PORT = f"{LOOPBACK}:0"

# The chaincode runs as a service, so to build it is to pass on the address at which it listens.
_BUILDER = {
    "detect": 'grep -q ccaas "$2/metadata.json"',
    "build": 'cp "$1/connection.json" "$3"',
    "release": 'mkdir -p "$2/chaincode/server" && cp "$1/connection.json" "$2/chaincode/server"',
}


def write_builder(folder: Path) -> None:
    for step, line in _BUILDER.items():
        write_file(folder / "bin" / step, f"#!/bin/sh\n{line}\n".encode(), mode=0o755)


def configure_peer(node: Node, folder: Path, hosting: Hosting) -> None:
    if not hosting.builder:
        write_builder(folder / "builder")
    tls = {
        "enabled": True,
        "clientAuthRequired": True,
        "cert": {"file": "tls.crt"},
        "key": {"file": "tls.key"},
        "clientRootCAs": {"files": ["ca.crt"]},
    }
    pings = {"interval": "15s", "timeout": "15s"}
    config = {
        "peer": {
            "id": node.name,
            "networkId": "pocl",
            "address": str(node.address),
            "listenAddress": str(node.address.listen),
            "chaincodeListenAddress": _ANY_PORT,
            "localMspId": node.msp,
            "mspConfigPath": "msp",
            "fileSystemPath": "data",
            "BCCSP": {"Default": "SW", "SW": {"Hash": "SHA2", "Security": 256}},
            "tls": tls | {"rootcert": {"file": "ca.crt"}},
            "authentication": {"timewindow": "15m"},
            "keepalive": {"minInterval": "5s", "client": pings, "deliveryClient": pings},
            "gateway": {"enabled": True, "endorsementTimeout": "20s", "broadcastTimeout": "10s"},
            "discovery": {"enabled": True, "authCacheEnabled": True, "authCacheMaxSize": 1000},
            "gossip": _gossip(node),
            "deliveryclient": {
                "blockGossipEnabled": False,
                "reConnectBackoffThreshold": "1s",
                # Under SmartBFT: how long to stay with an orderer that is behind the others.
                "blockCensorshipTimeoutKey": "5s",
            },
            "handlers": {
                "authFilters": [
                    {"name": name} for name in ("DefaultAuth", "ExpirationCheck", "TimeWindowCheck")
                ],
                "endorsers": {"escc": {"name": "DefaultEndorsement"}},
                "validators": {"vscc": {"name": "DefaultValidation"}},
            },
        },
        "chaincode": {
            "externalBuilders": [{"name": "ccaas_builder", "path": hosting.builder or "./builder"}],
            "logging": {"level": "info", "shim": "info"},
            "installTimeout": "60s",
            "startuptimeout": "10s",
            "executetimeout": "30s",
            "system": dict.fromkeys(("_lifecycle", "cscc", "qscc"), "enable"),
            "runtimeParams": {
                "useWriteBatch": True,
                "maxSizeWriteBatch": 10_000,
                "useGetMultipleKeys": True,
                "maxSizeGetMultipleKeys": 10_000,
            },
        },
        "ledger": {
            # A scan that reaches this limit ends without a word, as if there were no more keys.
            "state": {"stateDatabase": "goleveldb", "totalQueryLimit": 2**31 - 1},
            "history": {"enableHistoryDatabase": False},
        },
        "operations": {"listenAddress": hosting.health}
        if hosting.health
        else {"listenAddress": _ANY_PORT, "tls": tls},
        "metrics": {"provider": "disabled"},
    }
    write_file(folder / "core.yaml", yaml.safe_dump(config).encode())


def _gossip(node: Node) -> dict[str, object]:
    """Peers take blocks from the orderers, and gossip only to find each other's endorsers."""
    return {
        "bootstrap": str(node.address),
        "endpoint": str(node.address),
        "externalEndpoint": str(node.address),
        "orgLeader": True,
        "useLeaderElection": False,
        "state": {"enabled": False},
        "pvtData": {
            "reconciliationEnabled": False,
            "reconcileSleepInterval": "1m",
            "reconcileBatchSize": 10,
            "transientstoreMaxBlockRetention": 1000,
        },
        "aliveTimeInterval": "1s",
        "aliveExpirationTimeout": "25s",
        "reconnectInterval": "250ms",
        "maxConnectionAttempts": 2**31 - 1,
        "publishStateInfoInterval": "250ms",
        "requestStateInfoInterval": "500ms",
    }


def configure_orderer(node: Node, folder: Path, hosting: Hosting) -> None:
    assert node.control
    tls = {
        "Enabled": True,
        "ClientAuthRequired": True,
        "Certificate": "tls.crt",
        "PrivateKey": "tls.key",
        "RootCAs": ["ca.crt"],
        "ClientRootCAs": ["ca.crt"],
    }
    config = {
        "General": {
            "ListenAddress": node.address.listen.host,
            "ListenPort": node.address.port,
            "LocalMSPID": node.msp,
            "LocalMSPDir": "msp",
            "TLS": tls,
            "Keepalive": {"ServerMinInterval": "5s"},
            "Backoff": {"BaseDelay": "100ms", "Multiplier": 1.6, "MaxDelay": "2s"},
        },
        "FileLedger": {"Location": "data"},
        "Consensus": {"WALDir": "data/wal", "SnapDir": "data/snapshots"},
        "ChannelParticipation": {"MaxRequestBodySize": "8 MB"},
        "Admin": {"ListenAddress": str(node.control.listen), "TLS": tls},
        "Operations": {"ListenAddress": hosting.health}
        if hosting.health
        else {"ListenAddress": _ANY_PORT, "TLS": tls},
        "Metrics": {"Provider": "disabled"},
    }
    write_file(folder / "orderer.yaml", yaml.safe_dump(config).encode())
