"""Which nodes a network has, and where each one listens. It is fixed when the network is made."""

import itertools
import secrets
from pathlib import Path
from typing import Literal, Self

import msgspec

from pocl_chaincode.encoding import Record, encode
from pocl_ledger.files import write_file
from pocl_network.spec.description import LOOPBACK, Description
from pocl_network.spec.layout import read_record
from pocl_network.spec.ports import Address, free_ports

Kind = Literal["orderer", "peer", "chaincode", "admin", "miner", "aggregator"]

FABRIC: tuple[Kind, ...] = ("orderer", "peer", "chaincode")
SERVICES: tuple[Kind, ...] = ("admin", "miner", "aggregator")
_PUBLIC = ("orderer", "peer", "admin")
"""The kinds of node that other organisations connect to."""


class Hosting(Record, frozen=True):
    """What a runtime decides about its nodes' addresses and configuration."""

    host: str | None = None
    """The pattern of a node's own host name. Without one, it is on its organisation's host."""
    published_on: str | None = None
    """The host at which commands reach the admin apps, where that differs from the nodes'."""
    builder: str | None = None
    """Where a peer finds Fabric's builder for chaincode servers. Without it, it gets ours."""
    health: str | None = None
    """The address at which a peer or an orderer answers health checks, without TLS."""


SHARED_HOST = Hosting()


class Node(Record, frozen=True):
    """One process or container. Its folder holds all that it needs, and no key of another."""

    name: str
    kind: Kind
    organisation: str
    address: Address
    control: Address | None = None
    """Where an orderer is told to join the channel."""

    @property
    def addresses(self) -> list[Address]:
        return [self.address, self.control] if self.control else [self.address]

    @property
    def is_fabric(self) -> bool:
        return self.kind in FABRIC

    @property
    def speaks_tls(self) -> bool:
        """Whether one of our own services does: on any host but the default one."""
        return self.address.host not in (LOOPBACK, "localhost")

    @property
    def url(self) -> str:
        """Where one of our own services answers."""
        return self.url_at(self.address.host)

    def url_at(self, host: str) -> str:
        return f"{'https' if self.speaks_tls else 'http'}://{host}:{self.address.port}"

    @property
    def msp(self) -> str:
        """Fabric's tools certify orderers apart from their organisation's peers."""
        return f"{self.organisation}.ordering" if self.kind == "orderer" else self.organisation


class Plan(Record, frozen=True):
    format: Literal[1]
    network: str
    """The name that calls carry. It is drawn, so that no call counts on a second network."""
    description: Description
    nodes: tuple[Node, ...]
    containers: bool | msgspec.UnsetType = msgspec.UNSET
    """Stored plans may have this key. Nothing reads it, since the home tells the runtime."""

    @classmethod
    def draw(cls, description: Description, hosting: Hosting) -> Self:
        """Name the nodes, and give each its host and its ports."""
        ports = itertools.count(description.port) if description.port else free_ports()
        members = {member.name: member for member in description.members}

        def node(name: str, kind: Kind, organisation: str) -> Node:
            own = hosting.host and hosting.host.format(node=name)
            private, public = own or LOOPBACK, own or members[organisation].host
            address = Address(public if kind in _PUBLIC else private, next(ports))
            control = Address(private, next(ports)) if kind == "orderer" else None
            return Node(name, kind, organisation, address, control)

        nodes = [node(f"{name}-admin", "admin", name) for name in members]
        for number, miner in enumerate(description.miner_entries):
            organisation = miner.organisation or description.in_turn(number).name
            nodes.append(node(miner.name, "miner", organisation))
        for number, name in enumerate(description.aggregator_names):
            nodes.append(node(name, "aggregator", description.in_turn(number).name))
        if description.ledger == "fabric":
            nodes += [node(f"{name}-peer", "peer", name) for name in members]
            nodes += [node(f"{name}-chaincode", "chaincode", name) for name in members]
            for number in range(description.orderer_count):
                name = description.in_turn(number).name
                nodes.append(node(f"{name}-orderer{number // len(members) + 1}", "orderer", name))
        return cls(1, f"pocl-{secrets.token_hex(6)}", description, tuple(nodes))

    @classmethod
    def load(cls, path: Path) -> Self:
        return read_record(path, cls, "upgrade pocl, or restore it")

    def save(self, path: Path) -> None:
        write_file(path, msgspec.json.format(encode(self)))

    @property
    def organisations(self) -> list[str]:
        return [member.name for member in self.description.members]

    def all(self, kind: Kind, organisation: str | None = None) -> list[Node]:
        nodes = (node for node in self.nodes if node.kind == kind)
        return [node for node in nodes if organisation in (None, node.organisation)]

    def one(self, kind: Kind, organisation: str) -> Node:
        return self.all(kind, organisation)[0]
