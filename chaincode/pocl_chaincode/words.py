"""Why the contracts did what they did: a code for the ledger, and words for people.

The ledger holds only the codes and their values, so the words here can change at any time.
A code, once released, keeps its name and the names of its values.
"""

from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, unique

from pocl_chaincode.encoding import MONEY

Value = bool | int | float | str | tuple[str, ...] | None


@unique
class Why(Enum):
    # Any call
    TEXT = "{text}"
    MALFORMED = "malformed call"
    CALL_TOO_LARGE = "this call may have {most} bytes, and has {size}"
    BATCH_TOO_LARGE = "a batch may have {calls} calls and {size} bytes"
    BAD_SIGNATURE = "bad signature: the call was not signed by the key that it names"
    WRONG_KEY = "bad signature: this is not the key of {name}"
    NO_NETWORK = "this ledger holds no network yet"
    OTHER_NETWORK = "the call is for network {theirs}, and this is {ours}"
    NEWER_FORMAT = "the state has format {format}: upgrade this chaincode"
    NO_MEMBER = "there is no member {name}: apply, or open a wallet"
    SENDER_REMOVED = "{name} has been removed from the network"
    WRONG_ROLE = "wrong role: {kind} is for these: {roles}; {name} has the role of {role}"
    NO_RECORD = "the ledger has no {table} {row}"
    TOO_FEW_RECEIPTS = (
        "only {receipts} of {organisations} organisations have signed that {name} stored artifact"
        " {artifact} with them, and a majority must: store it, and send the receipts"
    )

    # Members
    FOUNDED = "this ledger already holds a network"
    FOUNDER_NO_GOVERNOR = "a network is founded by one of its own governors"
    NAME_TAKEN = "the name {name} is taken: choose another"
    NAME_APPLIED_FOR = "the name {name} is taken by an applicant: choose another"
    ADMITTED_AS_REMOVED = "{name} cannot be admitted as removed"
    GOVERNOR_ALONE = "governor {name} needs an organisation"
    NO_ORGANISATION = "there is no organisation {organisation}; there are {organisations}"
    TOO_MANY_MINERS = "a network may have {most} miners"
    ALREADY_REMOVED = "{name} has already been removed"
    NEEDS_SUCCESSOR = "an organisation needs a governor: admit its successor instead"
    ORGANISATION_AT_WORK = "{organisation} relays calls, so it keeps its vote"
    NO_GOVERNOR = "{name} is no organisation's governor"
    NOT_RECOVERY_KEY = "this is not the recovery key of {organisation}"

    # Motions
    PASSED = "passed"
    REJECTED = "rejected"
    PENDING = "pending, with {approvals} of {needed} approvals"
    DECIDED = "motion {motion} for this change was {status} already, so nothing more was done"
    NO_MOTION = "there is no such motion"
    NOT_PROPOSER = "only {proposer} may withdraw motion {motion}"
    NO_CHANGE = "that is so already"
    NO_SETTING = "there is no setting {name}; there are {names}"
    SETTING_RANGE = "bad setting: {name} must be of type {type}, >= {least} and <= {most}"
    SETTING_CHOICE = "bad setting: {name} must be one of {choices}"

    # Money
    NO_RELAY = "{organisation} is not an organisation of this network: try another"
    NO_WALLET = "there is no wallet {name}"
    SAME_WALLET = "a transfer needs two different wallets"
    TOO_LITTLE_MONEY = "too little money: {name} has {balance}, and the transfer is for {amount}"
    POOL_FULL = "the pool is full at {most} transfers: wait for a round"
    NO_CHUNK = "the pool has no chunk {chunk} from {lane}"

    # Tasks
    TASK_EXISTS = "there already is a task {task}: choose another name"
    QUEUE_FULL = "the queue is full at {most} tasks"
    NO_TEST_SET = "stopping by loss needs a test set: give one, or stop by change"
    NOT_REQUESTER = "only {requester} or a governor may cancel or resume task {task}"
    TASK_OVER = "task {task} is already {status}"
    NOT_PAUSED = "task {task} is {status}, not paused"
    RULES_CHANGING = "new deep rules came in each round that it added at its end"

    # Rules
    RULE_WITHOUT_TASK = "rounds count within a task, and none is queued: submit the task first"
    NOT_QUEUED = "task {task} is not in the queue"
    RULE_OVER = "the rule ends in round {until}, which has already begun"
    RULE_EXISTS = "{name} has already made this rule: it is {rule}"
    TOO_MANY_RULES = "a miner may have {most} rules: list several targets in one"
    RULES_TOO_LARGE = "a miner's rules may have {most} bytes: revoke some, or target attributes"
    NO_RULE = "{name} has no rule {rule}"
    MIXED_TARGETS = "a rule targets either miners or attributes: make two rules"
    FULL_WITH_TARGET = "a full rule withdraws its miner from everyone, so it takes no target"
    NO_TARGET = "a rule of type {type} needs a target"
    WRONG_SEGMENT = "a partial rule names a segment, and no other type does"
    RULE_BACKWARDS = "the rule ends in round {until}, before it starts in {start}"
    NO_MINER = "there is no miner {name}"
    NO_ATTRIBUTE = "no miner has an attribute {attribute}; those in use are: {attributes}"
    TOO_MANY_DEEP_RULES = "the governors allow each miner {most} deep rules at a time"
    TOO_MANY_TRACKS = (
        "the rule would make {tracks} tracks in round {round}, and the governors allow {most}"
    )
    TOO_MANY_OWN_TRACKS = (
        "this miner's rules alone would make {tracks} tracks in round {round}, and may make {most}"
    )

    # Rounds and answers
    ROUND_OPEN = "the round of block {block} is still open"
    WRONG_BLOCK = "the next block is {next}, not {block}"
    EMPTY_QUEUE = "no task is queued: submit one, or resume one that is paused"
    NO_MINERS = "the network has no miner: admit one"
    NO_AGGREGATORS = "the network has no aggregator: admit one"
    NO_CONTEST = "block {block} has no contest {contest}"
    WRONG_PHASE = "wrong phase: the contest is at {phase}, not {phases}"
    NOT_AWAITED = (
        "the {phase} phase does not wait for {name}: it has answered already, or has no part in it"
    )
    NOT_OVERDUE = "the {phase} phase has {seconds} s left"
    WRONG_TENSORS = "the model has {tensors} tensors, not {norms}"
    NOT_COMMITTED = "these are not the artifacts that {name} committed to"
    WRONG_RECORDS = "test records go with judging by records; this task's is by {judging}"
    BAD_BALLOT = "malformed ballot: it must list {candidates}, once each"
    BAD_LINE = "malformed ballot: at most {most} of its candidates may be below the line"
    UNCAST_BALLOT = "the verdict voids a ballot that was not cast"
    WRONG_WINNERS = "by the tally, the winners are {winners}"
    NOT_IN_LINE = "the verdict disqualifies a miner that was not in line for a seat"
    INCOMPLETE_VERDICT = "a verdict with winners has a model, and one contribution for each"

    # Why a contest did not finish
    NOBODY_PROPOSED = "nobody proposed a model"
    NOBODY_REVEALED = "nobody handed in its weights"
    MOST_ABSENT = "more than half of its miners were absent"
    NO_MAJORITY = "no majority of aggregators reported one model"
    NO_SURVIVOR = "no candidate survived"
    CANCELLED = "the task was cancelled"
    UPGRADED = "it had not begun when the ledger was upgraded"

    # Why a member is absent from one
    DECLINED = "declined"
    WAS_REMOVED = "it was removed from the network"
    MISSED_PROPOSE = "missed the propose deadline"
    MISSED_REVEAL = "missed the reveal deadline"
    MISSED_PREDICT = "missed the predict deadline"
    MISSED_VOTE = "missed the vote deadline"
    MISSED_AGGREGATE = "missed the aggregate deadline"

    @property
    def code(self) -> str:
        return self.name.lower()


_WORDS = {why.code: why.value for why in Why}
_IN_MILLIONTHS = ("balance", "amount")


def explain(code: str, values: Mapping[str, Value] = {}) -> str:
    """A code in words. Other text, such as a member's own reason, stays as it is."""
    if code not in _WORDS:
        return code
    shown = defaultdict(str, {name: _show(name, value) for name, value in values.items()})
    return _WORDS[code].format_map(shown).strip()


def show_money(millionths: int) -> str:
    whole, part = divmod(millionths, MONEY)
    return f"{whole}.{part:06d}".rstrip("0").removesuffix(".")


def _show(name: str, value: Value) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return show_money(value) if name in _IN_MILLIONTHS and isinstance(value, int) else str(value)


class Reason(Exception):
    """A code with its values. As text, it is their words."""

    def __init__(self, why: Why, /, **values: Value) -> None:
        super().__init__(explain(why.code, values))
        self.why = why
        self.values = values
