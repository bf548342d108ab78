"""The one small description of a network, from which all its configuration is made."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta

from pocl_chaincode.encoding import Attributes, Name, Record
from pocl_chaincode.records import MAX_MINERS, Seconds
from pocl_ledger.client.addresses import is_loopback
from pocl_service.configs import MinerData

MAX_ORGANISATIONS = 20
MAX_WORKERS = 200
LOOPBACK = "127.0.0.1"
REQUESTER = "requester"

_HOST = r"(?=.{1,253}$)[A-Za-z0-9-]{1,63}(\.[A-Za-z0-9-]{1,63})*"
_RESERVED_SUFFIXES = "admin|auditor|chaincode|governor|home|operator|orderer[0-9]+|peer"


class Organisation(Record, frozen=True):
    name: str
    host: str = LOOPBACK
    """The name or IPv4 address under which the others reach it."""


class MinerEntry(MinerData[str, Any], frozen=True):
    name: Name
    organisation: str | None = None
    attributes: Attributes = {}


class Description(Record, frozen=True):
    organisations: (
        Annotated[int, Meta(ge=1, le=MAX_ORGANISATIONS)]
        | Annotated[tuple[Organisation, ...], Meta(min_length=1, max_length=MAX_ORGANISATIONS)]
    ) = 2
    miners: (
        Annotated[int, Meta(ge=0, le=MAX_WORKERS)]
        | Annotated[tuple[MinerEntry, ...], Meta(max_length=MAX_WORKERS)]
    ) = 4
    aggregators: Annotated[int, Meta(ge=0, le=MAX_WORKERS)] = 1
    wallets: Annotated[int, Meta(ge=0, le=1_000)] = 8
    ledger: Literal["fabric", "embedded"] = "fabric"
    consensus: Literal["raft", "smartbft"] = "raft"
    orderers: Annotated[int, Meta(ge=1, le=MAX_ORGANISATIONS)] | None = None
    port: Annotated[int, Meta(ge=0, le=65_000)] = 7100
    """The first of the ports that the network takes, or 0 for any that are free."""
    winners: Annotated[int, Meta(ge=1, le=MAX_MINERS)] | None = None
    deadline: Seconds | None = None
    round_every: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    first_task: bool = True

    @property
    def members(self) -> tuple[Organisation, ...]:
        if isinstance(self.organisations, int):
            return tuple(Organisation(f"org{n + 1}") for n in range(self.organisations))
        return self.organisations

    @property
    def miner_entries(self) -> tuple[MinerEntry, ...]:
        if isinstance(self.miners, int):
            return tuple(MinerEntry(f"m{n + 1}") for n in range(self.miners))
        return self.miners

    @property
    def aggregator_names(self) -> list[str]:
        return [f"aggregator{n + 1}" for n in range(self.aggregators)]

    @property
    def wallet_names(self) -> list[str]:
        return [f"wallet{n + 1}" for n in range(self.wallets)]

    @property
    def orderer_count(self) -> int:
        """Raft gains nothing from an even number, and SmartBFT needs four to bear one fault."""
        if self.orderers:
            return self.orderers
        count = len(self.members)
        if self.consensus == "smartbft":
            return max(4, count)
        return count if count % 2 else count - 1

    def in_turn(self, number: int) -> Organisation:
        """The organisation of the nth miner, aggregator, wallet or orderer that names none."""
        return self.members[number % len(self.members)]

    def problems(self) -> Iterator[tuple[str, str]]:
        """The faults that the types cannot rule out, each as its place and its cure."""
        names = [member.name for member in self.members]
        for index, member in enumerate(self.members):
            place = f"organisations[{index}]"
            if not re.fullmatch("[a-z][a-z0-9]{0,31}", member.name):
                yield f"{place}.name", "use up to 32 small letters and digits, a letter first"
            if member.name in names[:index]:
                yield f"{place}.name", f"{member.name} is taken: choose another name"
            if not re.fullmatch(_HOST, member.host) or member.host == "0.0.0.0":
                yield f"{place}.host", "give the DNS name or IPv4 address that others use, no port"
            if is_loopback(member.host) != is_loopback(self.members[0].host):
                yield f"{place}.host", "give every organisation a host, or none"
        taken = {REQUESTER, *self.aggregator_names, *self.wallet_names}
        for index, miner in enumerate(self.miner_entries):
            # Names become folders, and some systems ignore their case.
            name = miner.name.lower()
            organisation, _, suffix = name.partition("-")
            if name in taken or (
                organisation in names and re.fullmatch(_RESERVED_SUFFIXES, suffix)
            ):
                yield f"miners[{index}].name", f"{miner.name} is taken: choose another name"
            taken.add(name)
            if miner.organisation not in (None, *names):
                yield f"miners[{index}].organisation", f"choose from {', '.join(names)}"
        if self.consensus == "smartbft" and self.orderer_count < 4:
            yield "orderers", "SmartBFT needs 4 or more to bear a fault"
