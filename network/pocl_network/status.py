"""How a node is doing, as a process or as a container."""

from pocl_chaincode.encoding import Record


class Status(Record, frozen=True):
    name: str
    state: str
    """`running` or `stopped`. A container may also be `starting`, `unhealthy` or `done`."""
    address: str
    pid: int | None = None
