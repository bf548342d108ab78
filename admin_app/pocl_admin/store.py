"""An organisation's artifacts, and its dealings with the other organisations' over them."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, as_completed
from pathlib import Path
from threading import Thread
from typing import IO

from pocl_admin.governor import Governor
from pocl_chaincode.receipts import find_signers
from pocl_chaincode.state import State
from pocl_chaincode.tables import NETWORK
from pocl_ledger.artifacts import ArtifactFolder, Receipted, hash_file
from pocl_ledger.client import wire
from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.errors import BadArtifact, LedgerError, NotFound, Unavailable
from pocl_ledger.files import read_pieces, sync_path
from pocl_ledger.ledger import Ledger

log = logging.getLogger(__name__)

_ONE_HOP = {wire.BETWEEN_ADMINS: "1"}


class Store(Receipted):
    """The admin app's artifact store. `open` and `put` act for its governor."""

    def __init__(
        self, folder: Path, governor: Governor, ledger: Ledger, others: Sequence[Endpoint]
    ) -> None:
        super().__init__()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for unfinished in folder.glob(".*.part"):
            unfinished.unlink()
        self._folder = ArtifactFolder(folder)
        self._organisation = governor.organisation
        self._governor = governor
        self._ledger = ledger
        self._others = list(others)

    def open(self, digest: str) -> IO[bytes]:
        return self.find(digest).open("rb")

    def _hand_in(self, digest: str, file: IO[bytes], lasting: bool) -> dict[str, bytes]:
        self.receive(digest, read_pieces(file))
        return self.spread(digest, self._governor.need().name)

    def receive(self, digest: str, pieces: Iterable[bytes]) -> None:
        """Keep the bytes, safe from a loss of power, if they match the hash."""
        path, found = self._folder.path(digest), hashlib.sha256()
        descriptor, draft = tempfile.mkstemp(".part", ".", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                for piece in pieces:
                    found.update(piece)
                    file.write(piece)
            if found.hexdigest() != digest:
                raise BadArtifact(f"artifact {digest} does not match its hash")
            sync_path(Path(draft))
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync_path(path.parent)

    def own_copy(self, digest: str) -> Path | None:
        """None unless it is there and matches its hash."""
        path = self._folder.path(digest)
        try:
            with path.open("rb") as file:
                if hash_file(file) == digest:
                    return path
        except FileNotFoundError:
            return None
        log.warning("its copy of artifact %s is damaged", digest)
        return None

    def find(self, digest: str, warrant: str | None = None) -> Path:
        """Fetch it if need be: for the member that signed the warrant, or else for the governor."""
        if path := self.own_copy(digest):
            return path
        headers = {**_ONE_HOP, wire.WARRANT: warrant} if warrant else _ONE_HOP
        lacking: set[str | None] = {self._organisation}
        doubts = []
        for other in list(self._others):
            try:
                self.receive(digest, other.download(digest, self._governor.need(), headers, 0))
            except (NotFound, BadArtifact):
                lacking.add(other.organisation)
            except LedgerError as error:
                # Even a refusal leaves it open: that organisation's peer may be a little behind.
                doubts.append(str(error))
                self._others = sorted(self._others, key=lambda each: each is other)
            else:
                log.info("fetched artifact %s from %s", digest[:12], other.organisation)
                return self._folder.path(digest)
        if unheard := self._organisations() - lacking:
            raise Unavailable(
                f"artifact {digest} may be with {', '.join(sorted(unheard))}: {_why(doubts)}"
            )
        raise BadArtifact(f"artifact {digest} is missing")

    def sign(self, digest: str, member: str) -> dict[str, bytes]:
        """This organisation's receipt, for what it has just received from a member."""
        return {self._organisation: self._governor.need().sign_receipt(member, digest)}

    def spread(self, digest: str, member: str) -> dict[str, bytes]:
        """Send it to all the others, and answer with the receipts once a majority have signed."""
        receipts, state = self.sign(digest, member), State(self._ledger.fetch)
        doubts: list[str] = []
        copies = as_completed([self._copy(digest, member, other) for other in self._others])
        everyone = len(state.need(NETWORK).governors)
        while 2 * len(signers := find_signers(state, member, digest, receipts)) <= everyone:
            copy = next(copies, None)
            if copy is None:
                raise Unavailable(
                    f"only {len(signers)} of {everyone} organisations hold artifact {digest},"
                    f" and a majority must: {_why(doubts)}"
                )
            if error := copy.exception():
                doubts.append(str(error))
            else:
                # No organisation's answer may displace a good receipt of another's.
                receipts = copy.result().receipts | {name: receipts[name] for name in signers}
        return {name: receipts[name] for name in signers}

    def close(self) -> None:
        for other in self._others:
            other.close()

    def _copy(self, digest: str, member: str, other: Endpoint) -> Future[wire.Stored]:
        """A thread of its own, not a pool's: copies to one that hangs must not hold up the rest."""
        answer: Future[wire.Stored] = Future()

        def upload() -> None:
            path, target = self._folder.path(digest), f"/v1/artifacts/{digest}"
            try:
                with path.open("rb") as file:
                    source = file if path.stat().st_size else None
                    key, headers = self._governor.need(), {wire.STORED_FOR: member}
                    answer.set_result(
                        other.ask(wire.Stored, "PUT", target, key, upload=source, headers=headers)
                    )
            except Exception as error:
                log.warning("cannot copy artifact %s to %s: %s", digest[:12], other.url, error)
                answer.set_exception(error)

        Thread(target=upload, name="copy", daemon=True).start()
        return answer

    def _organisations(self) -> set[str]:
        return set(self._ledger.need(NETWORK).governors)


def _why(doubts: list[str]) -> str:
    return "; ".join(doubts) or "list every other organisation's admin app under `others`"
