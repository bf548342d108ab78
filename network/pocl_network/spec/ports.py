"""Addresses, and whether their ports are free."""

import random
import socket
from collections.abc import Iterator

from pocl_chaincode.encoding import Record
from pocl_ledger.client.addresses import is_loopback
from pocl_network.errors import NetworkError
from pocl_network.spec.description import LOOPBACK

# Below the range from which systems number outgoing connections, so that a stopped network
# finds its ports free again.
_SPARE = range(20_000, 32_000)


class Address(Record, frozen=True):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def local(self) -> bool:
        return is_loopback(self.host)

    @property
    def listen(self) -> "Address":
        """Behind NAT or in a container, a server does not know the address that reaches it."""
        if not self.local:
            return Address("0.0.0.0", self.port)
        return Address(LOOPBACK, self.port) if self.host == "localhost" else self

    def is_free(self) -> bool:
        try:
            socket.create_server((self.listen.host, self.port)).close()
        except OSError:
            return False
        return True

    def require_free(self, name: str) -> None:
        if not self.is_free():
            raise NetworkError(
                f"port {self.port}, which {name} needs, is in use: stop the program or the other "
                "network that holds it. A new network can take other ports, with `--port`"
            )


def free_ports() -> Iterator[int]:
    shuffled = random.SystemRandom().sample(_SPARE, 2_000)
    return (port for port in shuffled if Address(LOOPBACK, port).is_free())
