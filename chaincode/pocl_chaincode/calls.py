"""Calls: what participants may ask of the contracts, and how a call is signed.

On the wire a call is a 64-byte Ed25519 signature, followed by the JSON of a `Call` that it signs.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from pocl_chaincode.encoding import (
    Attributes,
    Count,
    Figure,
    Hash,
    Key,
    Name,
    Positive,
    Record,
    Text,
    digest,
    sha256,
)
from pocl_chaincode.records import (
    Change,
    Member,
    Names,
    PerTensor,
    Phase,
    Role,
    Rule,
    Settings,
    Task,
    Verdict,
)
from pocl_chaincode.words import Reason, Why

SIGNATURE = 64
MAX_CALL_BYTES = 4 << 20
MAX_BATCH_CALLS = 2_000
MAX_BATCH_BYTES = 8 << 20

Receipts = dict[Hash, dict[Name, bytes]]
"""For each artifact, the signature of each organisation that holds it."""


class Invalid(Reason):
    """The bytes are not a well-signed call, so the ledger keeps no trace of them."""


class Found(Record, frozen=True, tag="found", omit_defaults=True):
    """The first call of a network, signed by one of its governors."""

    members: tuple[Member, ...]
    settings: Settings = Settings()
    balances: dict[Name, Count] = {}
    recovery: dict[Name, Key] = {}


class OpenWallet(Record, frozen=True, tag="open-wallet"):
    pass


class Transfer(Record, frozen=True, tag="transfer"):
    to: Name
    amount: Positive


class Apply(Record, frozen=True, tag="apply"):
    """Ask the governors to admit the sender, under the name and key of this call."""

    role: Role
    organisation: Name | None = None
    attributes: Attributes = {}


class Support(Record, frozen=True, tag="support"):
    """Vote on a motion. The first vote for a change that has none proposes it."""

    change: Change
    agree: bool = True
    repeat: Count = 0
    """Which of the change's motions is meant, so that a late vote cannot open the next."""


class Withdraw(Record, frozen=True, tag="withdraw"):
    motion: Name


class Recover(Record, frozen=True, tag="recover"):
    """Make the sender's name an organisation's governor. Its recovery key signs this."""

    organisation: Name
    key: Key


class SubmitTask(Record, frozen=True, tag="submit-task"):
    task: Task


class CancelTask(Record, frozen=True, tag="cancel-task"):
    name: Name


class ResumeTask(Record, frozen=True, tag="resume-task"):
    name: Name


class AddRule(Record, frozen=True, tag="add-rule"):
    rule: Rule


class RevokeRule(Record, frozen=True, tag="revoke-rule"):
    id: Name


class StartRound(Record, frozen=True, tag="start-round"):
    block: Positive
    """The round to open, so that two who ask at once open one."""
    chunks: Annotated[dict[Name, Count], Meta(max_length=1_000)] = {}
    """How many chunks the sender saw in each lane of the pool.

    The contract cannot look for itself: each incoming transfer would invalidate its transaction.
    """


class ContestCall(Record, frozen=True):
    block: Positive
    contest: Hash


class Propose(ContestCall, frozen=True, tag="propose"):
    commitment: Hash
    norms: PerTensor
    validation_loss: Figure | None = None
    contribution: Count | None = None


class Reveal(ContestCall, frozen=True, tag="reveal"):
    weights: Hash
    records: Hash | None = None


class Predict(ContestCall, frozen=True, tag="predict"):
    predictions: Hash


class Vote(ContestCall, frozen=True, tag="vote"):
    ranking: Names
    """Best first."""
    below: Count = 0
    """How many of the last are below the line: at most half."""


class Decline(ContestCall, frozen=True, tag="decline"):
    reason: Text = ""
    sits_out: bool = False
    """The miner has no data that the task can use, and so is not one of those who take part."""


class Report(ContestCall, frozen=True, tag="report"):
    verdict: Verdict


class ClosePhase(ContestCall, frozen=True, tag="close-phase"):
    phase: Phase


Body = (
    Found
    | OpenWallet
    | Transfer
    | Apply
    | Support
    | Withdraw
    | Recover
    | SubmitTask
    | CancelTask
    | ResumeTask
    | AddRule
    | RevokeRule
    | StartRound
    | Propose
    | Reveal
    | Predict
    | Vote
    | Decline
    | Report
    | ClosePhase
)


class Call(Record, frozen=True, omit_defaults=True):
    """Its format has a version of its own, so a call that was signed and saved keeps its id."""

    network: Name
    sender: Name
    key: Key
    nonce: Annotated[str, Meta(max_length=64)]
    body: Body
    format: Literal[1]
    receipts: Receipts = {}

    @property
    def kind(self) -> str:
        return str(self.body.__struct_config__.tag)


class Batch(Record, frozen=True):
    """The calls of one transaction."""

    time: int
    """The transaction's time, in milliseconds since the epoch."""
    relay: str
    """The organisation that submitted it."""
    calls: tuple[bytes, ...]


_decode = msgspec.json.Decoder(Call).decode


def call_id(signed: bytes) -> str:
    """A call's id leaves the signature out, so that signing again makes no new call."""
    return sha256(signed[SIGNATURE:])


def read_call(signed: bytes) -> Call:
    """Decode a call without checking its signature."""
    if len(signed) > MAX_CALL_BYTES:
        raise Invalid(Why.CALL_TOO_LARGE, most=MAX_CALL_BYTES, size=len(signed))
    try:
        return _decode(signed[SIGNATURE:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(Why.MALFORMED) from error


def open_call(signed: bytes) -> Call:
    """Decode a call, and check that the key it names signed it."""
    call = read_call(signed)
    try:
        crypto_sign_open(signed, bytes.fromhex(call.key))
    except BadSignatureError:
        raise Invalid(Why.BAD_SIGNATURE) from None
    return call


def commitment(miner: str, contest: str, weights: str, records: str | None) -> str:
    """Bind a miner's artifacts to its name and the contest, so that a copy is of no use."""
    return digest("commitment", miner, contest, weights, records)
