"""Which nodes a network has, and where each one listens. It is fixed when the network is made."""

import itertools
import secrets
from pathlib import Path
from typing import Literal, Self

import msgspec

from pocl_chaincode.encoding import Record, encode
from pocl_ledger.files import write_file
from pocl_network.description import LOOPBACK, Description
from pocl_network.errors import NetworkError
from pocl_network.ports import Address, free_ports

Kind = Literal["orderer", "peer", "chaincode", "admin", "miner", "aggregator"]

_PUBLIC = ("orderer", "peer", "admin")
"""The kinds of node that other organisations connect to."""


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
        return [self.address, *filter(None, [self.control])]

    @property
    def is_fabric(self) -> bool:
        return self.kind in ("orderer", "peer", "chaincode")

    @property
    def url(self) -> str:
        """Where one of our own services answers."""
        return f"{'http' if self.address.local else 'https'}://{self.address}"

    @property
    def msp(self) -> str:
        """Fabric's tools certify orderers apart from their organisation's peers."""
        return f"{self.organisation}.ordering" if self.kind == "orderer" else self.organisation


class Plan(Record, frozen=True):
    format: Literal[1]
    network: str
    """The name that calls carry. It is drawn, so that no call counts on a second network."""
    description: Description
    containers: bool
    nodes: tuple[Node, ...]

    @classmethod
    def draw(cls, description: Description, *, containers: bool = False) -> Self:
        ports = itertools.count(description.port) if description.port else free_ports()
        members = {member.name: member for member in description.members}

        def node(name: str, kind: Kind, organisation: str) -> Node:
            private = name if containers else LOOPBACK
            public = name if containers else members[organisation].host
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
        return cls(1, f"pocl-{secrets.token_hex(6)}", description, containers, tuple(nodes))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise NetworkError(
                f"{path} is damaged or from a newer pocl ({error}): upgrade pocl, or restore it"
            ) from None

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
