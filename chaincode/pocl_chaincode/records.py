"""What the ledger holds. `tables` says under which keys."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from pocl_chaincode.encoding import (
    FORMAT,
    MONEY,
    Attributes,
    Count,
    Figure,
    Hash,
    Key,
    Name,
    Options,
    Positive,
    Record,
    Text,
)
from pocl_chaincode.terms import TERMS, Protocol, Row, Terms
from pocl_chaincode.words import Reason, Value, explain

MAX_MINERS = 10_000
MAX_TENSORS = 4_096

Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_MINERS)]
PerTensor = Annotated[tuple[Count, ...], Meta(max_length=MAX_TENSORS)]
Metrics = Annotated[dict[Name, Figure], Meta(max_length=8)]
Seconds = Annotated[float, Meta(ge=0.1, le=30 * 86_400)]
Judging = Literal["records", "models"]


# The network and its members


class Role(StrEnum):
    GOVERNOR = "governor"
    REQUESTER = "requester"
    MINER = "miner"
    AGGREGATOR = "aggregator"
    AUDITOR = "auditor"
    WALLET = "wallet"


class Member(Record, frozen=True):
    """A participant. Each has a wallet, which stays usable after its removal."""

    name: Name
    role: Role
    key: Key
    organisation: Name | None = None
    attributes: Attributes = {}
    removed: bool = False


class Deadlines(Record, frozen=True):
    """Seconds that each phase may take."""

    propose: Seconds = 3600.0
    reveal: Seconds = 600.0
    predict: Seconds = 600.0
    vote: Seconds = 600.0
    aggregate: Seconds = 1800.0


class Settings(Record, frozen=True):
    """What a majority of governors can change."""

    winners: Annotated[int, Meta(ge=1, le=MAX_MINERS)] = 5
    deadlines: Deadlines = Deadlines()
    reward_rate: Count = 100 * MONEY
    protocol: Protocol = "pocl"
    max_tracks: Positive = 64
    max_deep_rules: Count = 64
    """For each miner."""
    max_pool: Positive = 500_000
    """Transfers that may wait for a block, for each organisation that relays them."""


class Network(Record, frozen=True):
    name: Name
    governors: dict[Name, Name]
    """Each organisation's governor."""
    settings: Settings
    founding_money: Count
    format: int = FORMAT
    recovery: dict[Name, Key] = {}
    """For each organisation that has one, the key that may name its governor's successor."""


class Upgrade(Record, frozen=True):
    """When the state was brought to a format."""

    time: int
    block: int
    """The latest round that had opened."""


class Directory(Record, frozen=True):
    """Who takes part in rounds. Removed miners stay listed, since their rules outlast them."""

    miners: Names = ()
    aggregators: Names = ()


class Admit(Record, frozen=True, tag="admit"):
    member: Member


class Remove(Record, frozen=True, tag="remove", omit_defaults=True):
    name: Name
    with_organisation: bool = False
    """For a governor whose organisation exists by name only."""


class SetAttributes(Record, frozen=True, tag="attributes"):
    name: Name
    attributes: Attributes


class SetSettings(Record, frozen=True, tag="settings"):
    changes: Options
    """New values by dotted name, such as `winners` or `deadlines.vote`."""


class Issue(Record, frozen=True, tag="issue"):
    name: Name
    amount: Positive


class SetRecovery(Record, frozen=True, tag="recovery"):
    organisation: Name
    key: Key


Change = Admit | Remove | SetAttributes | SetSettings | Issue | SetRecovery


class Motion(Record, frozen=True):
    """A change that was put to the governors. It is decided once, and kept with its votes."""

    change: Change
    supporters: Names = ()
    opponents: Names = ()
    repeat: int = 0
    """How many motions for the same change came before it. The two make its id."""
    proposer: Name | None = None
    status: Literal["open", "passed", "rejected", "withdrawn"] = "open"
    opened: int = 0
    decided: int | None = None


# Tasks


class Dealing(Record, frozen=True):
    """A data set, and how it is dealt to the miners that bring none."""

    source: Name
    """A built-in name or an artifact's hash."""
    shares: Annotated[dict[Name, Annotated[float, Meta(gt=0)]], Meta(max_length=MAX_MINERS)]
    split: Literal["iid", "dirichlet"] = "iid"
    alpha: Annotated[float, Meta(gt=0)] = 0.5
    samples: Positive | None = None


class Stopping(Record, frozen=True):
    """Global early stopping. Each lineage stops by its own figures alone."""

    by: Literal["loss", "change"]
    threshold: Figure = 0
    """The least fall in loss, or relative change in the model, that counts as progress."""
    patience: Positive = 3


class Task(Record, frozen=True):
    name: Name
    blueprint: Hash
    """The artifact with the architecture and the data's schema."""
    weights: Hash
    sizes: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=MAX_TENSORS)]
    """The number of values in each tensor."""
    rounds: Annotated[int, Meta(ge=1, le=1_000_000)]
    seed: Count = 0
    judging: Judging = "models"
    test_records: Annotated[int, Meta(ge=1, le=10_000)] = 50
    training: Options = {}
    method: Options = {}
    """Without a name, it is that of the contest's terms."""
    data: Dealing | None = None
    test_set: Hash | None = None
    stopping: Stopping | None = None

    @property
    def sends_records(self) -> bool:
        """Judges send test records and get predictions. Otherwise they get the weights."""
        return self.judging == "records"

    @property
    def dealt_artifact(self) -> str | None:
        """The data set that it deals, unless that is a built-in one."""
        return self.data.source if self.data and len(self.data.source) == 64 else None


class Era(Record, frozen=True):
    """Who took part, and on what terms, from one step until the next era."""

    start: int
    miners: Names
    winners: int
    protocol: Row


class Progress(Record, frozen=True):
    """How far a task has come."""

    requester: Name
    status: Literal["queued", "running", "paused", "finished", "cancelled"] = "queued"
    round: int = 0
    """The rounds that count, with the one that is open. A void one gives its number to the next."""
    block: int = 0
    """The number of its latest round among all the ledger's rounds."""
    eras: tuple[Era, ...] = ()
    spans: tuple[tuple[int, int], ...] = ()
    """The first and last block of each stretch that it spent at the head of the queue."""
    void: int = 0
    """How many of its latest rounds were void."""
    cause: str = ""
    """Why it is paused, as a code."""
    format: int = 1
    """The format that it was submitted under."""

    @property
    def stretches(self) -> tuple[tuple[int, int], ...]:
        """The spans. Under format 1 a task had one, which it did not record."""
        if self.block and not self.spans:
            return ((self.block - self.round + 1, self.block),)
        return self.spans

    @property
    def blocks(self) -> list[int]:
        return [block for first, last in self.stretches for block in range(first, last + 1)]


# Rules


class Rule(Record, frozen=True):
    """One exclusion, as its miner makes it."""

    type: Literal["full", "inbound", "outbound", "bidirectional", "partial"]
    targets: Names = ()
    attributes: Attributes = {}
    segment: Name | None = None
    from_round: Positive = 1
    until_round: Positive | None = None
    depth: Literal["shallow", "deep"] = "shallow"
    task: Name | None = None
    """The one task that it holds for. Without it, the rule holds for every task."""


class StandingRule(Record, frozen=True):
    id: str
    miner: Name
    rule: Rule
    made_in: Name | None = None
    made_before: int = 1
    """The task under way when the rule was made, and the round that was to come next."""


Bar = tuple[str, str, int]
"""A miner, its withheld segment ("" for all of its data), and the first round that is barred."""


class Exclusions(Record, frozen=True):
    """What the rules came to when a task's latest round opened."""

    began: dict[str, int] = {}
    """Since which round each rule has held without a break, by the hash of what it demands."""
    common: tuple[Bar, ...] = ()
    groups: tuple[tuple[tuple[Bar, ...], Names], ...] = ()
    """Further bars, each set with the miners whose models it holds for."""


# Contests


class Phase(StrEnum):
    """A contest is queued until it begins, which only format 1 stored, as it did skipped ones."""

    QUEUED = "queued"
    PROPOSE = "propose"
    REVEAL = "reveal"
    PREDICT = "predict"
    VOTE = "vote"
    AGGREGATE = "aggregate"
    DONE = "done"
    VOID = "void"
    SKIPPED = "skipped"


Roster = dict[Name, tuple[Name, ...]]
"""The miners of a contest, each with the segments that it withholds."""


class Proposal(Record, frozen=True):
    """A miner's entry in a contest. The hashes fill in as the phases pass."""

    commitment: Hash
    norms: PerTensor
    validation_loss: Figure | None = None
    weights: Hash | None = None
    records: Hash | None = None
    predictions: Hash | None = None
    contribution: Count | None = None
    """Eq. 1 before clipping, as the miner states it. The round's median caps a seat's pay."""


class Verdict(Record, frozen=True):
    """What an aggregator found. Honest ones agree on all of it, save perhaps the metrics."""

    model: Hash | None
    """None when no candidate survived."""
    winners: Names = ()
    contributions: Annotated[tuple[Count, ...], Meta(max_length=MAX_MINERS)] = ()
    disqualified: Annotated[dict[Name, Text], Meta(max_length=MAX_MINERS)] = {}
    void_ballots: Annotated[dict[Name, Text], Meta(max_length=MAX_MINERS)] = {}
    method_state: Hash | None = None
    change: Figure = 0
    metrics: Metrics = {}


class Model(Record, frozen=True):
    """The end of a lineage: a task's first weights, or what a finished contest produced."""

    weights: Hash
    method_state: Hash | None = None
    metrics: Metrics = {}
    best_loss: Figure | None = None
    stale: int = 0
    converged: bool = False
    previous: Hash | None = None
    """The weights that its contest started from."""
    credit: dict[Name, int] = {}
    """What each miner has earned towards a seat, or owes."""


class Contest(Record, frozen=True):
    """One step of one track, as played in one round."""

    id: Hash
    parent: Hash
    track: Hash
    step: int
    roster: Roster
    seats: int
    protocol: Row
    catch_up: bool
    left_out: Names = ()
    """Miners of this step who have since left or been barred."""
    phase: Phase = Phase.QUEUED
    base: Model | None = None
    deadline: int = 0
    began: dict[Phase, int] = {}
    waiting: Names = ()
    absent: dict[Name, Text] = {}
    """Who gave no answer, with a code or the member's own reason."""
    sitting_out: Names = ()
    """Those of them that have no part in the task, for want of data that it can use."""
    removed: Names = ()
    """Those of them that the governors removed. They neither win nor judge."""
    proposals: dict[Name, Proposal] = {}
    bounds: PerTensor | None = None
    candidates: Names = ()
    """The proposers that handed in their weights, in the order of the lot."""
    prediction_order: Names = ()
    ballots: dict[Name, Names] = {}
    lines: dict[Name, int] = {}
    """How many candidates at the end of each ballot are below its line."""
    aggregators: Names = ()
    reports: dict[Name, Verdict] = {}
    verdict: Verdict | None = None
    result: Model | None = None
    reason: str = ""
    """Why it is void or was skipped, as a code."""

    @property
    def terms(self) -> Terms:
        return TERMS[self.protocol]


class Link(Record, frozen=True):
    """A finished contest, as lineages refer to it."""

    id: Hash
    parent: Hash
    track: Hash
    step: int
    roster: Roster
    model: Model
    round: int = 0
    block: int = 0
    left_out: Names = ()
    absent: Names = ()
    """Those of the roster who proposed nothing."""
    winners: Names = ()
    task: str = ""


# Rounds


class Track(Record, frozen=True):
    id: Hash
    members: Names
    primaries: Names
    contest: Hash
    """The last contest of its lineage: planned while the round is open, finished afterwards."""
    step: int
    model: Hash
    metrics: Metrics = {}
    winners: Names = ()
    converged: bool = False
    void: bool = False
    playing: Hash | None = None
    """The latest contest that the round has begun on the way there."""


class Round(Record, frozen=True):
    """A round while it is open, and its block once it is settled."""

    block: int
    task: Name
    number: int
    opened: int
    tracks: tuple[Track, ...]
    contests: tuple[Hash, ...]
    """Those that its tracks are playing, or played last."""
    miners: Names
    """Those among whom the pool's transfers are shared."""
    withdrawn: Names = ()
    settled: int | None = None
    seats: dict[Name, int] = {}
    rewards: dict[Name, int] = {}
    transfers: int = 0
    amount: int = 0
    chunks: tuple[str, ...] = ()
    """The chunks of the pool that the block took transfers from."""
    caught_up: int = 0
    """How many contests finished before those that it lists."""
    removed: Names = ()
    """Miners that the governors removed while it was open."""

    @property
    def contest_count(self) -> int:
        return self.caught_up + len(self.contests)


class Head(Record, frozen=True):
    block: int = 0
    """The latest round, counted over all tasks."""
    open: bool = False
    queue: Names = ()
    rewards: int = 0
    granted: int = 0
    """Money that governors issued after the founding."""


class Grant(Record, frozen=True):
    """Who needs one of a task's artifacts or models. Nothing is ever taken out of it."""

    owner: Name | None = None
    """One more reader, in rows of format 1."""
    readers: Names = ()
    miners: bool = False
    """Every miner that has not withdrawn needs it."""


# Money


class Spending(Record, frozen=True):
    """The side of a wallet that transfers change. Rounds change the other side, its income."""

    spent: int = 0
    income_seen: int = 0


class Payment(Record, frozen=True, array_like=True):
    sender: str
    to: str
    amount: int


class Lane(Record, frozen=True):
    """One organisation's way into the pool."""

    chunks: int = 0
    transfers: int = 0
    amount: int = 0
    settled_seen: int = 0


class Pool(Record, frozen=True):
    """The side of the pool that rounds change."""

    taken: dict[Name, int] = {}
    """How many chunks of each lane have been shared out."""
    backlog: tuple[str, ...] = ()
    """Those of them that still hold a waiting transfer."""
    settled: dict[Name, int] = {}
    settled_amount: int = 0


class Placement(Record, frozen=True, array_like=True):
    """The transfers of one chunk that went into one block."""

    block: int
    mask: str
    """In hexadecimal; bit i stands for the chunk's i-th transfer."""


class Outcome(Record, frozen=True, array_like=True, omit_defaults=True):
    """What became of a call. Only `accepted` and `refused` are final and kept."""

    id: str
    status: Literal["accepted", "refused", "invalid", "busy"]
    kind: str = ""
    sender: str = ""
    made: str = ""
    """A rule's or a motion's id, or a transfer's place in the pool. Format 1 had words here."""
    code: str = ""
    """Why it was not accepted, or where a motion stands."""
    values: dict[str, Value] = {}

    @classmethod
    def invalid(cls, id: str, reason: Reason) -> "Outcome":
        return cls(id, "invalid", code=reason.why.code, values=reason.values)

    @property
    def accepted(self) -> bool:
        return self.status == "accepted"

    @property
    def note(self) -> str:
        """For people to read."""
        return explain(self.code, self.values) or self.made
