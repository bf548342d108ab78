"""The audit: from the signed calls and the artifacts to every winner, model and payment."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from pocl.auditing.claims import BULKY, Claims
from pocl.auditing.evidence import needed_by_contest, needed_by_task
from pocl.auditing.findings import Fault, Findings
from pocl.auditing.format_1 import EarlierHistory
from pocl.auditing.isolation import Ban, IsolationCheck
from pocl.auditing.replay import Replay
from pocl.auditing.verdicts import VerdictCheck
from pocl.experiments.folders import RunFolder
from pocl.experiments.summary import summarise
from pocl.ledger_source import LedgerSource, open_source
from pocl_aggregator.aggregator import Unsupported
from pocl_chaincode.encoding import FORMAT
from pocl_chaincode.records import Contest, Link, Role, Round, Task
from pocl_chaincode.rules import read_miners
from pocl_chaincode.state import State
from pocl_chaincode.tables import CONTEST, LINK, NETWORK, ROUND, TASK
from pocl_learning.errors import BadInput
from pocl_ledger.embedded import FORMER, FORMER_BATCHES
from pocl_ledger.errors import BadArtifact, Forbidden, LedgerError, Misconfigured, Unavailable
from pocl_ledger.home import Home
from pocl_ledger.ledger import Entry

Evidence = tuple[Entry, Mapping[str, bytes] | None]
"""A batch, with what it wrote if the peers signed for that."""

_ALWAYS_UNCHECKED = (
    "whether each miner trained as it should, and withheld its segments: its data stays home",
    "whether each ballot follows from its judge's labels, which stay home too",
)


def audit(where: str | os.PathLike[str] | None = None) -> Findings:
    """Check a run's folder, an admin app's URL, or the network in $POCL_HOME."""
    findings = Findings(unchecked=list(_ALWAYS_UNCHECKED))
    try:
        with open_source(os.fspath(where) if where else None) as source:
            if not source.folder:
                Home.find().held_keys(source.ledger, Role.AUDITOR, Role.AGGREGATOR)
            _Audit(source, findings).run()
    except (Fault, LedgerError) as fault:
        # A network that is out of reach or closed to us is not thereby at fault.
        if isinstance(fault, Unavailable | Misconfigured | Forbidden):
            raise
        findings.fault = str(fault)
    return findings


class _Audit:
    def __init__(self, source: LedgerSource, findings: Findings) -> None:
        self._source = source
        self._findings = findings
        self._verdicts = VerdictCheck(source.artifacts, findings, network=not source.folder)
        self._isolation = IsolationCheck(findings)
        self._links: dict[str, Link] = {}
        self._bans: dict[int, dict[str, frozenset[Ban]]] = {}
        self._found: set[str] = set()
        self._claims = Claims(source.ledger, live=not source.folder)
        self._replay = Replay()

    def run(self) -> None:
        replay, folder = self._replay, self._source.folder
        for entry, endorsed in self._pass_format_1(self._counted(self._entries())):
            self._check_writes(entry, replay.run(entry, endorsed))
        if not replay.state:
            raise Fault("the ledger holds no batch that founds a network")
        self._claims.check(replay.state)
        if folder:
            self._check_folder(folder)
        else:
            names = ", ".join(table.name for table in BULKY)
            self._findings.unchecked.append(f"the admin app's answers from the tables {names}")

    def _counted(self, entries: Iterable[Evidence]) -> Iterator[Evidence]:
        for entry, endorsed in entries:
            yield entry, endorsed
            self._findings.count("batches")
            self._findings.count("calls", len(entry.outcomes))

    def _pass_format_1(self, entries: Iterator[Evidence]) -> Iterator[Evidence]:
        """Check the batches before the upgrade, and answer with the rest, which can be replayed.

        On Fabric the peers signed for each batch's writes. The embedded ledger has only the state
        that its upgrade found, or that it still has.
        """
        history = EarlierHistory()
        state: dict[str, bytes] = {}
        first = next(entries, None)
        if first is None:
            return entries
        entries = itertools.chain([first], entries)
        if first[1] is None:
            count, state = self._read_former_state()
            for entry, _ in itertools.islice(entries, count):
                history.add(entry)
        else:
            for entry, endorsed in entries:
                writes = endorsed or {}
                if _read_format(writes) == FORMAT:
                    entries = itertools.chain([(entry, endorsed)], entries)
                    break
                history.add(entry)
                state.update(writes)
        if state:
            for round, task, contest in history.check(state):
                self._check_contest(round, task, contest, format_1=True)
            settled = sum(round.settled is not None for round in ROUND.rows(state).values())
            self._findings.count("rounds", settled)
            self._findings.unchecked.append(
                f"the first {history.batches:,} batches by a replay, since they are of format 1,"
                " nor their rounds' lineages against the rules. It did check their chain,"
                " signatures, money, models and payments"
            )
            self._apply(state)
        return entries

    def _read_former_state(self) -> tuple[int | None, dict[str, bytes]]:
        """How many batches are of format 1, or None if all are, and the state after them."""
        ledger = self._source.ledger
        if _read_format(ledger.read([NETWORK.key()])) == 1:
            return None, ledger.read(prefixes=[""])
        former = ledger.read(prefixes=[FORMER])
        count = former.pop(FORMER_BATCHES, b"0")
        if not count.isdigit():
            raise Fault(f"{FORMER_BATCHES} is damaged")
        return int(count), {key.removeprefix(FORMER): value for key, value in former.items()}

    def _apply(self, writes: Mapping[str, bytes]) -> None:
        self._replay.state.update(writes)
        self._claims.follow(writes)
        self._links.update(LINK.rows(writes))

    def _entries(self) -> Iterable[Evidence]:
        blocks = self._source.fabric_blocks()
        if blocks is None:
            self._findings.unchecked.append(
                "whether the ledger's holder left calls out, or changed their order or times:"
                " nobody else signs an embedded ledger's batches"
            )
            return ((entry, None) for entry in self._source.ledger.walk())
        from pocl_ledger.fabric.evidence import verify

        self._findings.unchecked.append(
            "whether the first Fabric block is your consortium's, and the last one its latest"
        )
        entries = verify(blocks)
        return _beside_copy(entries, self._source.ledger.walk()) if self._source.folder else entries

    def _check_writes(self, entry: Entry, writes: Mapping[str, bytes]) -> None:
        rounds = ROUND.rows(writes).values()
        for round in rounds:
            if ROUND.key(round.block) not in self._replay.state:
                opening = self._replay.before_opening(entry, round.block)
                terms = round, opening.need(TASK, round.task), *read_miners(opening)
                self._bans[round.block] = self._isolation.find_bans(*terms)
        self._apply(writes)
        state = State(self._replay.fetch)
        for row, contest in CONTEST.rows(writes).items():
            if contest.verdict:
                round = state.need(ROUND, int(row.partition("/")[0]))
                self._check_contest(round, state.need(TASK, round.task), contest)
        for round in rounds:
            if round.settled is not None:
                if bans := self._bans.pop(round.block, None):
                    self._isolation.check(round, bans, self._links)
                self._findings.count("rounds")

    def _check_contest(
        self, round: Round, task: Task, contest: Contest, *, format_1: bool = False
    ) -> None:
        place = f"round {round.number} of {task.name}"
        self._check_present(needed_by_task(task), f"task {task.name}")
        self._check_present(needed_by_contest(contest), place)
        try:
            self._verdicts.check(round, task, contest, format_1=format_1)
        except Unsupported as error:
            raise Misconfigured(f"{error}. Audit it with the aggregators' version") from None
        except (BadInput, BadArtifact) as error:
            raise Fault(f"{place} cannot be replayed: {error}") from None

    def _check_present(self, needed: Iterable[tuple[str, str]], place: str) -> None:
        for digest, what in needed:
            if digest not in self._found:
                try:
                    self._source.artifacts.open(digest).close()
                except BadArtifact as error:
                    raise Fault(f"{place}, {what}: {error}") from None
                self._found.add(digest)
                self._findings.count("artifacts")

    def _check_folder(self, folder: RunFolder) -> None:
        others = (
            (digest, "not needed to recompute anything") for digest in folder.artifacts.list()
        )
        self._check_present(others, str(folder.artifacts.folder))
        self._findings.unchecked.append(
            "who signed: an experiment's keys follow from its seed, so its runner holds them all"
        )
        if not folder.summary.exists():
            self._findings.unchecked.append(f"{folder.summary.name}: the run has not finished")
            return
        try:
            claimed = msgspec.json.decode(folder.summary.read_bytes())
            records = {name: miner["records"] for name, miner in claimed["miners"].items()}
            seconds = {block: one["seconds"] for block, one in enumerate(claimed["rounds"], 1)}
            agrees = claimed == summarise(self._source.ledger, records, seconds)
        except (ValueError, LookupError, TypeError, AttributeError):
            agrees = False
        if not agrees:
            raise Fault(f"{folder.summary} does not say what the ledger says")


def _read_format(values: Mapping[str, bytes]) -> int | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        if network := NETWORK.pick(values):
            return network.format
    return None


def _beside_copy(
    entries: Iterable[tuple[Entry, Mapping[str, bytes]]], copy: Iterable[Entry]
) -> Iterator[tuple[Entry, Mapping[str, bytes]]]:
    for number, (signed, copied) in enumerate(itertools.zip_longest(entries, copy), 1):
        if not (signed and copied and signed[0].batch == copied.batch):
            raise Fault(f"batch {number} of the run's ledger is not the one in the Fabric blocks")
        yield signed
