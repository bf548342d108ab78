"""Which nodes a network has, and where each one listens. It is fixed when the network is made."""

import itertools
from pathlib import Path
from typing import Literal, Self

import msgspec

from pocl_chaincode.encoding import Record, encode
from pocl_ledger.files import write_file
from pocl_network.description import LOOPBACK, Description
from pocl_network.errors import NetworkError
from pocl_network.ports import Address, free_ports

Kind = Literal["orderer", "peer", "chaincode", "admin"]


class Node(Record, frozen=True):
    """One process or container. Its folder holds all that it needs, and no key of another."""

    name: str
    kind: Kind
    organisation: str
    address: Address
    control: Address | None = None
    """Where an orderer is told to join the channel."""

    @property
    def msp(self) -> str:
        """Fabric's tools certify orderers apart from their organisation's peers."""
        return f"{self.organisation}.ordering" if self.kind == "orderer" else self.organisation


class Plan(Record, frozen=True):
    format: Literal[1]
    description: Description
    containers: bool
    nodes: tuple[Node, ...]

    @classmethod
    def draw(cls, description: Description, *, containers: bool = False) -> Self:
        ports = itertools.count(description.port) if description.port else free_ports()
        members = description.members

        def node(name: str, kind: Kind, number: int) -> Node:
            member = members[number % len(members)]
            name = f"{member.name}-{name}"
            public, private = (name, name) if containers else (member.host, LOOPBACK)
            address = Address(private if kind == "chaincode" else public, next(ports))
            control = Address(private, next(ports)) if kind == "orderer" else None
            return Node(name, kind, member.name, address, control)

        kinds: tuple[Kind, ...] = ("admin", "peer", "chaincode")
        nodes = [node(kind, kind, number) for kind in kinds for number in range(len(members))]
        nodes += [
            node(f"orderer{number // len(members) + 1}", "orderer", number)
            for number in range(description.orderer_count)
        ]
        return cls(1, description, containers, tuple(nodes))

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
