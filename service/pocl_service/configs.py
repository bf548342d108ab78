"""The files that `pocl serve` reads. In YAML, relative paths start at the file."""

from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta

from pocl_chaincode.encoding import Name, Record

Address = Annotated[str, Meta(max_length=300)]
"""HOST:PORT. Off loopback a server needs `tls`."""

Urls = Annotated[tuple[str, ...], Meta(min_length=1, max_length=100)]

PathT = TypeVar("PathT", str, Path)
SegmentT = TypeVar("SegmentT")


class Tls(Record, frozen=True):
    certificate: Path
    key: Path


class Limits(Record, frozen=True, omit_defaults=True):
    """What one admin app takes from its callers."""

    requests_per_second: Annotated[float, Meta(gt=0)] = 1_000
    """For each member. Those who are not yet members share this rate by address."""
    newcomers_per_minute: Annotated[float, Meta(gt=0)] = 600
    """For each address: outsiders' calls, other than transfers from wallets that were paid."""
    newcomers_per_day: Annotated[float, Meta(gt=0)] = 2_000
    """The same calls, for each address. All addresses together may make ten times as many."""
    artifact_bytes: Annotated[int, Meta(ge=1, le=4 << 30)] = 4 << 30
    upload_bytes_per_hour: Annotated[int, Meta(ge=1)] = 64 << 30
    """For each member."""


class AdminConfig(Record, frozen=True, kw_only=True, omit_defaults=True):
    organisation: Name
    key: Path
    """The key file of the organisation's governor. A successor's goes beside it, as NAME.key."""
    folder: Path
    """Where it keeps artifacts, under `artifacts/`."""
    embedded: Path | None = None
    """The embedded ledger's file. Give this or `fabric`."""
    fabric: Path | None = None
    """A Fabric client's folder."""
    listen: Address = "127.0.0.1:8440"
    tls: Tls | None = None
    hosts: tuple[str, ...] = ()
    """Names that it goes by behind a proxy, beside loopback's or its certificate's."""
    others: tuple[str, ...] = ()
    """The URLs of the other organisations' admin apps."""
    ca: Path | None = None
    """The certificates that vouch for them. Without it, the public authorities do."""
    password: Path | None = None
    """The dashboard's password, made if it is missing. By default, `password` in `folder`."""
    round_every: Annotated[float, Meta(ge=0)] | None = None
    """Start a round by itself, this many seconds after the last one ended."""
    limits: Limits = Limits()
    format: Literal[1] = 1


class AggregatorConfig(Record, frozen=True, kw_only=True, omit_defaults=True):
    key: Path
    admins: Urls
    """Admin apps, its own organisation's first."""
    ca: Path | None = None
    listen: Address = "127.0.0.1:0"
    """For /health, /metrics and a miner's /predict. With port 0 the log says which was free."""
    tls: Tls | None = None
    format: Literal[1] = 1


class MinerData(Record, Generic[PathT, SegmentT], frozen=True, kw_only=True):
    """The keys that describe a miner's data, in an experiment, a network file and a config.

    Segments belong to the learning stack, so whoever lacks it passes them on as `Any`.
    """

    data: PathT | None = None
    """Its own records. Without them it takes the share that a task deals it."""
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    segments: dict[Name, SegmentT] = {}
    share_records: bool = False

    @property
    def reading_options(self) -> dict[str, Any]:
        """How to read `data`, as the arguments of a `Reading`."""
        return {"decimal": self.decimal, "encoding": self.encoding, "sheet": self.sheet}


class MinerConfig(MinerData[Path, SegmentT], frozen=True, kw_only=True, omit_defaults=True):
    """It repeats an aggregator's keys, since a record can take fields from only one base."""

    key: Path
    admins: Urls
    ca: Path | None = None
    listen: Address = "127.0.0.1:0"
    tls: Tls | None = None
    format: Literal[1] = 1
    folder: Path
    """Where it saves what it has trained, before it proposes."""
    password: Path | None = None
    """A file with the bearer token that /predict asks for. Off loopback it serves none without."""


WorkerConfig = AggregatorConfig | MinerConfig[Any]


def dump_config(config: AdminConfig | WorkerConfig) -> bytes:
    """The file's text, as YAML."""
    values = msgspec.to_builtins(config, enc_hook=str)
    return msgspec.yaml.encode({"format": config.format, **values})
