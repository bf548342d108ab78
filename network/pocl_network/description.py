"""The one small description of a network, from which all its configuration is made."""

from typing import Annotated, Literal

from msgspec import Meta

from pocl_chaincode.encoding import Record

MAX_ORGANISATIONS = 20

Label = Annotated[str, Meta(pattern=r"^[a-z]([a-z0-9-]{0,30}[a-z0-9])?$(?!\n)")]
Host = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]{0,252}$(?!\n)")]
LOOPBACK = "127.0.0.1"


class Organisation(Record, frozen=True):
    name: Label
    host: Host = LOOPBACK
    """The name or IPv4 address under which the others reach it."""


class Description(Record, frozen=True):
    organisations: (
        Annotated[int, Meta(ge=1, le=MAX_ORGANISATIONS)]
        | Annotated[tuple[Organisation, ...], Meta(min_length=1, max_length=MAX_ORGANISATIONS)]
    ) = 2
    consensus: Literal["raft", "smartbft"] = "raft"
    orderers: Annotated[int, Meta(ge=1, le=MAX_ORGANISATIONS)] | None = None
    port: Annotated[int, Meta(ge=0, le=65_000)] = 7100
    """The first of the ports that the network takes, or 0 for any that are free."""

    @property
    def members(self) -> tuple[Organisation, ...]:
        if isinstance(self.organisations, int):
            return tuple(Organisation(f"org{n + 1}") for n in range(self.organisations))
        return self.organisations

    @property
    def orderer_count(self) -> int:
        """Raft gains nothing from an even number, and SmartBFT needs four to bear one fault."""
        count = len(self.members)
        return self.orderers or (max(4, count) if self.consensus == "smartbft" else count - 1 | 1)
