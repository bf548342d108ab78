"""Issue every certificate with `cryptogen`, and give each node its own."""

from pathlib import Path

import yaml

from pocl_chaincode.encoding import encode
from pocl_ledger.fabric.client import Profile
from pocl_ledger.files import write_file
from pocl_network.fabric import programs
from pocl_network.spec.description import LOOPBACK
from pocl_network.spec.layout import Layout
from pocl_network.spec.plan import Node, Plan

_LOCAL = ("localhost", LOOPBACK)


class Certificates:
    """A network's certificates. The authorities' keys stay in `scratch`, and go with it."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan = plan
        self._nodes = [node for node in plan.nodes if node.is_fabric]
        self._issued = scratch / "issued"
        ordering = dict.fromkeys(node.msp for node in plan.all("orderer"))
        request = {
            "OrdererOrgs": [self._request(msp) for msp in ordering],
            "PeerOrgs": [
                self._request(msp) | {"Users": {"Count": 1}} for msp in plan.organisations
            ],
        }
        (scratch / "request.yaml").write_text(yaml.safe_dump(request))
        programs.run(
            "cryptogen", "generate", "--config=request.yaml", "--output=issued", config=scratch
        )

    def msp(self, name: str) -> Path:
        """The public part of an organisation, as the channel's configuration holds it."""
        return self._authority(name) / "msp"

    def tls(self, node: Node) -> Path:
        return self._node(node) / "tls" / "server.crt"

    def identity(self, node: Node) -> Path:
        return _only(self._node(node) / "msp" / "signcerts")

    def distribute(self, layout: Layout) -> None:
        for node in self._nodes:
            _copy_tls(self._node(node), layout.node(node.name))
            if node.kind in ("peer", "orderer"):
                msp = self._node(node) / "msp"
                for file in filter(Path.is_file, msp.rglob("*")):
                    _copy(file, layout.node(node.name) / "msp" / file.relative_to(msp))
        for name in self._plan.organisations:
            self._copy_client("User1", name, layout.client(name))
            self._copy_client("Admin", name, layout.operator(name))
            if orderers := self._plan.all("orderer", name):
                _copy_tls(self._user("Admin", orderers[0].msp), layout.operator(name) / "ordering")

    def _request(self, msp: str) -> dict[str, object]:
        specs = [
            {"Hostname": node.name, "CommonName": node.name, "SANS": [node.address.host, *_LOCAL]}
            for node in self._nodes
            if node.msp == msp
        ]
        return {"Name": msp, "Domain": msp, "EnableNodeOUs": True, "Specs": specs}

    def _copy_client(self, user: str, organisation: str, target: Path) -> None:
        source = self._user(user, organisation)
        _copy_tls(source, target)
        _copy(_only(source / "msp" / "signcerts"), target / "identity.crt")
        _copy(_only(source / "msp" / "keystore"), target / "identity.key")
        peer = self._plan.one("peer", organisation).address
        write_file(target / "client.json", encode(Profile(1, organisation, str(peer))))

    def _authority(self, msp: str) -> Path:
        return next(self._issued.glob(f"*/{msp}"))

    def _node(self, node: Node) -> Path:
        return next(self._authority(node.msp).glob(f"*/{node.name}"))

    def _user(self, user: str, msp: str) -> Path:
        return self._authority(msp) / "users" / f"{user}@{msp}"


def _copy_tls(source: Path, target: Path) -> None:
    for file in (source / "tls").iterdir():
        _copy(file, target / ("ca.crt" if file.stem == "ca" else f"tls{file.suffix}"))


def _copy(source: Path, target: Path) -> None:
    write_file(target, source.read_bytes(), mode=0o600)


def _only(folder: Path) -> Path:
    (file,) = folder.iterdir()
    return file
