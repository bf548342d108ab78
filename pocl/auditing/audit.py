"""The audit: from the signed calls and the artifacts to every winner, model and payment."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest

import msgspec

from pocl.auditing.findings import Fault, Findings
from pocl.auditing.isolation import Ban, IsolationCheck, find_bans
from pocl.auditing.replay import Replay
from pocl.auditing.verdicts import VerdictCheck
from pocl.evidence import needed_by_contest, needed_by_task
from pocl.folders import RunFolder
from pocl.places import Place, open_place
from pocl.summary import summarise
from pocl_chaincode import tables
from pocl_chaincode.records import Contest, Link, Round
from pocl_chaincode.rules import read_miners
from pocl_chaincode.state import State
from pocl_chaincode.tables import CONTEST, LINK, ROUND, TASK, Table
from pocl_learning.errors import BadInput
from pocl_ledger.errors import BadArtifact, Forbidden, LedgerError, Misconfigured, Unavailable
from pocl_ledger.ledger import Entry

_ALWAYS_UNCHECKED = (
    "whether each miner trained as it should, and withheld its segments: its data stays home",
    "whether each ballot follows from its judge's labels, which stay home too",
)
_BULKY = (tables.OUTCOME, tables.CHUNK, tables.PLACED, tables.GRANT)


def audit(where: str | os.PathLike[str] | None = None) -> Findings:
    """Check a run's folder, an admin app's URL, or the network in $POCL_HOME."""
    findings = Findings(unchecked=list(_ALWAYS_UNCHECKED))
    try:
        with open_place(os.fspath(where) if where else None) as place:
            _Audit(place, findings).run()
    except (Fault, LedgerError) as fault:
        # A network that is out of reach or closed to us is not thereby at fault.
        if isinstance(fault, Unavailable | Misconfigured | Forbidden):
            raise
        findings.fault = str(fault)
    return findings


class _Audit:
    def __init__(self, place: Place, findings: Findings) -> None:
        self._place = place
        self._findings = findings
        self._verdicts = VerdictCheck(place.artifacts, findings, network=not place.folder)
        self._isolation = IsolationCheck(findings)
        self._links: dict[str, Link] = {}
        self._bans: dict[int, dict[str, frozenset[Ban]]] = {}
        self._found: set[str] = set()
        prefixes = ("",) if place.folder else _live_prefixes()
        self._replay = Replay(place.ledger.read(prefixes=prefixes), prefixes)

    def run(self) -> None:
        replay, folder = self._replay, self._place.folder
        # A live network moves on between the reading of its state and the end of the walk.
        matched = False
        for entry, endorsed in self._entries():
            writes = replay.run(entry, endorsed)
            self._check_writes(entry, writes)
            matched = replay.matches or (matched and not folder)
            self._findings.count("batches")
            self._findings.count("calls", len(entry.outcomes))
        if not replay.state:
            raise Fault("the ledger holds no batch that founds a network")
        if not matched:
            raise Fault(replay.describe_difference())
        if folder:
            self._check_folder(folder)
        else:
            names = ", ".join(table.name for table in _BULKY)
            self._findings.unchecked.append(f"the admin app's answers from the tables {names}")

    def _entries(self) -> Iterable[tuple[Entry, Mapping[str, bytes] | None]]:
        blocks = self._place.fabric_blocks()
        if blocks is None:
            self._findings.unchecked.append(
                "whether the ledger's holder left calls out, or changed their order or times:"
                " nobody else signs an embedded ledger's batches"
            )
            return ((entry, None) for entry in self._place.ledger.walk())
        from pocl_ledger.fabric.evidence import verify

        self._findings.unchecked.append(
            "whether the first Fabric block is your consortium's, and the last one its latest"
        )
        entries = verify(blocks)
        return _beside_copy(entries, self._place.ledger.walk()) if self._place.folder else entries

    def _check_writes(self, entry: Entry, writes: Mapping[str, bytes]) -> None:
        rounds = ROUND.rows(writes).values()
        for round in rounds:
            if round.block not in self._bans:
                opening = self._replay.before_opening(entry, round.block)
                task = opening.need(TASK, round.task)
                self._bans[round.block] = find_bans(round, task, *read_miners(opening))
        self._replay.apply(writes)
        state = State(self._replay.fetch)
        self._links.update(LINK.rows(writes))
        for row, contest in CONTEST.rows(writes).items():
            if contest.verdict:
                self._check_contest(state, state.need(ROUND, int(row.partition("/")[0])), contest)
        for round in rounds:
            if round.settled is not None:
                self._isolation.check(round, self._bans.pop(round.block), self._links)
                self._findings.count("rounds")

    def _check_contest(self, state: State, round: Round, contest: Contest) -> None:
        task = state.need(TASK, round.task)
        self._check_present(needed_by_task(task), f"task {task.name}")
        self._check_present(needed_by_contest(contest), f"round {round.number} of {task.name}")
        try:
            self._verdicts.check(round, task, contest)
        except BadInput as error:
            raise Fault(
                f"round {round.number} of {task.name} cannot be replayed: {error}"
            ) from None

    def _check_present(self, needed: Iterable[tuple[str, str]], place: str) -> None:
        for digest, what in needed:
            if digest not in self._found:
                try:
                    self._place.artifacts.open(digest).close()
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
            agrees = claimed == summarise(self._place.ledger, records, seconds)
        except (ValueError, LookupError, TypeError, AttributeError):
            agrees = False
        if not agrees:
            raise Fault(f"{folder.summary} does not say what the ledger says")


def _live_prefixes() -> tuple[str, ...]:
    every = (value for value in vars(tables).values() if isinstance(value, Table))
    return tuple(table.key() for table in every if table not in _BULKY)


def _beside_copy(
    entries: Iterable[tuple[Entry, Mapping[str, bytes]]], copy: Iterable[Entry]
) -> Iterator[tuple[Entry, Mapping[str, bytes]]]:
    for number, (signed, copied) in enumerate(zip_longest(entries, copy), 1):
        if not (signed and copied and signed[0].batch == copied.batch):
            raise Fault(f"batch {number} of the run's ledger is not the one in the Fabric blocks")
        yield signed
