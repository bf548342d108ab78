"""The embedded ledger: one SQLite file of hash-chained batches, running the same contracts."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pocl_chaincode.batches import process_batch
from pocl_chaincode.calls import Batch
from pocl_chaincode.encoding import FORMAT, encode, sha256
from pocl_chaincode.functions import Query, read_page
from pocl_chaincode.records import Outcome
from pocl_chaincode.state import Refused
from pocl_chaincode.tables import UPGRADE
from pocl_ledger.errors import BadEvidence, LedgerError, Unavailable
from pocl_ledger.ledger import Entry, Event, Ledger

FORMER = "format-1/"
"""Under this prefix lies the state as an upgrade found it, from which an audit replays."""
FORMER_BATCHES = FORMER + "batches"
"""How many batches there were before that upgrade."""

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS batches (
    number INTEGER PRIMARY KEY, hash TEXT NOT NULL, outcomes BLOB NOT NULL, batch BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
"""

# SQLite cannot tell a waiter about another process's commit.
_POLL = 0.02
_PAGE = 64

_decode_outcomes = msgspec.json.Decoder(tuple[Outcome, ...]).decode
_decode_batch = msgspec.msgpack.Decoder(Batch).decode


class EmbeddedLedger(Ledger):
    """Several processes may open one file, each as the relay of its own organisation."""

    def __init__(self, path: Path, relay: str = "org1", *, read_only: bool = False) -> None:
        self.path = path
        self._relay = relay
        self._lock = threading.Condition()
        uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        # SQLite makes two files beside a ledger even to read it, unless told that nobody writes.
        if read_only and not (os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists()):
            uri += "&immutable=1"
        with self._guard():
            self._db = sqlite3.connect(
                uri, uri=True, timeout=60, isolation_level=None, check_same_thread=False
            )
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise LedgerError(f"{path} has format {version}: upgrade pocl to open it")
            if not read_only:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = FULL")
                if not version:
                    self._db.executescript(_SCHEMA)

    def commit(self, calls: Sequence[bytes]) -> list[Outcome]:
        batch = Batch(self.now(), self._relay, tuple(calls))
        with self._transaction("BEGIN IMMEDIATE"):
            try:
                outcomes, writes = process_batch(self._fetch, batch)
            except Refused as reason:
                raise LedgerError(str(reason)) from None
            self._append(batch, outcomes, writes)
        return outcomes

    def now(self) -> int:
        """The time that the next batch gets."""
        return time.time_ns() // 1_000_000

    def copy(self, entry: Entry, writes: Mapping[str, bytes]) -> None:
        """Take over another ledger's next transaction, as it took effect there."""
        with self._transaction("BEGIN IMMEDIATE"):
            self._append(entry.batch, entry.outcomes, writes)

    def read_page(self, query: Query) -> dict[str, bytes]:
        with self._transaction("BEGIN"):
            return read_page(query, self._fetch, self._scan)

    def checkpoint(self) -> str:
        with self._guard():
            return str(self._db.execute("SELECT max(number) FROM batches").fetchone()[0] or "")

    def events(self, after: str, timeout: float) -> list[Event]:
        until = time.monotonic() + timeout
        with self._guard():
            while not (rows := self._page("outcomes", _number(after))):
                if (left := until - time.monotonic()) <= 0:
                    break
                self._lock.wait(min(left, _POLL))
        return [Event(str(number), _decode_outcomes(outcomes)) for number, outcomes in rows]

    def walk(self, after: str = "") -> Iterator[Entry]:
        """Raises `BadEvidence` at the first batch that does not follow from the one before."""
        number = _number(after)
        with self._guard():
            last = self._db.execute(
                "SELECT hash FROM batches WHERE number = ?", (number,)
            ).fetchone()
        previous = last[0] if last else ""
        while True:
            with self._guard():
                rows = self._page("hash, outcomes, batch", number)
            if not rows:
                return
            for found, link, outcomes, batch in rows:
                number += 1
                if found != number:
                    raise BadEvidence(f"batch {number} of {self.path} is missing")
                if link != _chain(previous, batch, outcomes):
                    raise BadEvidence(f"batch {number} of {self.path} does not match its hash")
                previous = link
                yield Entry(str(number), _decode_batch(batch), _decode_outcomes(outcomes))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _append(
        self, batch: Batch, outcomes: Sequence[Outcome], writes: Mapping[str, bytes]
    ) -> None:
        last = self._db.execute("SELECT number, hash FROM batches ORDER BY number DESC").fetchone()
        number, previous = last or (0, "")
        if UPGRADE.key(FORMAT) in writes:
            self._db.execute("INSERT INTO state SELECT ? || key, value FROM state", (FORMER,))
            self._db.execute("INSERT INTO state VALUES (?, ?)", (FORMER_BATCHES, encode(number)))
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        packed, results = msgspec.msgpack.encode(batch), encode(outcomes)
        self._db.execute(
            "INSERT INTO batches (hash, outcomes, batch) VALUES (?, ?, ?)",
            (_chain(previous, packed, results), results, packed),
        )
        self._db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", writes.items())
        self._lock.notify_all()

    def _scan(self, start: str, stop: str) -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, value FROM state WHERE key >= ? AND key < ? ORDER BY key"
        return self._db.execute(query, (start, stop))

    def _page(self, columns: str, after: int) -> list[sqlite3.Row]:
        query = f"SELECT number, {columns} FROM batches WHERE number > ? ORDER BY number LIMIT ?"
        return self._db.execute(query, (after, _PAGE)).fetchall()

    def _fetch(self, keys: Sequence[str]) -> list[bytes | None]:
        query = "SELECT key, value FROM state WHERE key IN (SELECT value FROM json_each(?))"
        found = dict(self._db.execute(query, (encode(keys).decode(),)))
        return list(map(found.get, keys))

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._guard(), self._db:
            self._db.execute(begin)
            yield

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.OperationalError as error:
                raise Unavailable(f"cannot use the ledger {self.path}: {error}") from None
            except sqlite3.DatabaseError as error:
                raise LedgerError(f"cannot use the ledger {self.path}: {error}") from None


def _chain(previous: str, batch: bytes, outcomes: bytes) -> str:
    return sha256(f"{previous} {sha256(batch)} {sha256(outcomes)}".encode())


def _number(checkpoint: str) -> int:
    if checkpoint and not (checkpoint.isascii() and checkpoint.isdigit() and len(checkpoint) < 19):
        raise LedgerError(f"{checkpoint[:40]!r} is not a checkpoint of this ledger")
    return int(checkpoint or 0)
