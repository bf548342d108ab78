"""What an organisation does to its running nodes: join the channel, and agree on chaincode.

Each step may be taken again, and raises `Unavailable` while something is still starting.
"""

from pathlib import Path
from typing import Any

import requests
from fabric_protos.peer.lifecycle import lifecycle_pb2 as lifecycle
from fabric_protos.peer.query_pb2 import ChannelQueryResponse

from pocl_ledger.errors import Unavailable
from pocl_ledger.fabric.client import CHAINCODE, CHANNEL, Client
from pocl_ledger.fabric.gateway import Gateway
from pocl_network.errors import NetworkError
from pocl_network.fabric.chaincode import package_id
from pocl_network.spec.plan import Node

_LIFECYCLE = "_lifecycle"


class Operator:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._gateway = Gateway(Client(folder))
        self._organisation = self._gateway.client.organisation
        self._genesis = (folder / "genesis.block").read_bytes()
        self._package = (folder / "package.tar.gz").read_bytes()

    def close(self) -> None:
        self._gateway.close()

    def join_orderer(self, orderer: Node) -> None:
        keys = self._folder / "ordering"
        try:
            with requests.Session() as session:
                session.trust_env = False
                response = session.post(
                    f"https://{orderer.control}/participation/v1/channels",
                    files={"config-block": self._genesis},
                    cert=(str(keys / "tls.crt"), str(keys / "tls.key")),
                    verify=str(keys / "ca.crt"),
                    timeout=30,
                )
        except requests.RequestException as error:
            raise Unavailable(f"{orderer.name} does not answer: {error}") from None
        if not response.ok and "already exists" not in response.text:
            raise NetworkError(f"{orderer.name} would not join the channel: {response.text}")

    def join_peer(self) -> None:
        joined = ChannelQueryResponse.FromString(self._gateway.administer("cscc", [b"GetChannels"]))
        if CHANNEL not in [channel.channel_id for channel in joined.channels]:
            self._gateway.administer("cscc", [b"JoinChain", self._genesis])

    def install(self) -> None:
        query = _request(lifecycle.QueryInstalledChaincodesArgs())
        answer = self._gateway.administer(_LIFECYCLE, query)
        installed = lifecycle.QueryInstalledChaincodesResult.FromString(answer).installed_chaincodes
        if package_id(self._package) not in [each.package_id for each in installed]:
            request = lifecycle.InstallChaincodeArgs(chaincode_install_package=self._package)
            self._gateway.administer(_LIFECYCLE, _request(request))

    def approve(self, version: str) -> None:
        definition, approvals, _ = self._read_definition(version)
        if not approvals[self._organisation]:
            source = {"local_package": {"package_id": package_id(self._package)}}
            request = lifecycle.ApproveChaincodeDefinitionForMyOrgArgs(**definition, source=source)
            self._transact(request, [self._organisation])

    def commit(self, version: str) -> bool:
        """Put a version in force, unless it still lacks the approval of a majority."""
        definition, approvals, in_force = self._read_definition(version)
        if in_force:
            return True
        approvers = [name for name in approvals if approvals[name]]
        if 2 * len(approvers) <= len(approvals):
            return False
        self._transact(lifecycle.CommitChaincodeDefinitionArgs(**definition), approvers)
        return True

    def _read_definition(self, version: str) -> tuple[dict[str, Any], dict[str, bool], bool]:
        """The definition that names a version, who has approved it, and whether it is in force."""
        listed = self._query(lifecycle.QueryChaincodeDefinitionsArgs()).chaincode_definitions
        current = next((each for each in listed if each.name == CHAINCODE), None)
        in_force = current is not None and current.version == version
        latest = current.sequence if current else 0
        sequence = latest if in_force else latest + 1
        definition = {"name": CHAINCODE, "version": version, "sequence": sequence}
        if in_force:
            answer = self._query(lifecycle.QueryChaincodeDefinitionArgs(name=CHAINCODE))
        else:
            answer = self._query(lifecycle.CheckCommitReadinessArgs(**definition))
        return definition, dict(answer.approvals), in_force

    def _query(self, request: Any) -> Any:
        result = getattr(lifecycle, f"{_function(request)}Result")
        return result.FromString(self._gateway.evaluate(_LIFECYCLE, _request(request)))

    def _transact(self, request: Any, endorsers: list[str]) -> None:
        transaction, envelope = self._gateway.endorse(_LIFECYCLE, _request(request), endorsers)
        self._gateway.submit(transaction, envelope)
        verdict, _ = self._gateway.status(transaction)
        if verdict != "VALID":
            raise Unavailable(f"{_function(request)} had no effect ({verdict})")


def _function(request: Any) -> str:
    return type(request).__name__.removesuffix("Args")


def _request(request: Any) -> list[bytes]:
    return [_function(request).encode(), request.SerializeToString()]
