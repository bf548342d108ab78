"""An organisation's artifacts, and how they are copied to and from the other organisations."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO

from pocl_admin.governor import GovernorKey
from pocl_chaincode.receipts import find_signers
from pocl_chaincode.state import State
from pocl_chaincode.tables import NETWORK
from pocl_ledger.artifacts import Artifacts, Receipted
from pocl_ledger.client import wire
from pocl_ledger.client.endpoint import Endpoint
from pocl_ledger.errors import BadArtifact, DamagedArtifact, LedgerError, NotFound, Unavailable
from pocl_ledger.files import read_pieces
from pocl_ledger.ledger import Ledger

log = logging.getLogger(__name__)

_ONE_HOP = {wire.BETWEEN_ADMINS: "1"}

_Answer = dict[str, bytes] | Exception
"""What a copy to another organisation comes to: its receipt, or why there is none."""


class Store(Receipted):
    """The admin app's artifact store. `open` and `put` act for its governor."""

    def __init__(
        self, own: Artifacts, governor: GovernorKey, ledger: Ledger, others: Sequence[Endpoint]
    ) -> None:
        super().__init__()
        self.own = own
        """This organisation's copies."""
        self._organisation = governor.organisation
        self._governor = governor
        self._ledger = ledger
        self._others = list(others)

    def _hand_in(self, digest: str, file: IO[bytes], lasting: bool) -> dict[str, bytes]:
        self.own.receive(digest, read_pieces(file))
        return self.spread(digest, self._governor.need().name)

    def open_own(self, digest: str) -> IO[bytes]:
        try:
            return self.own.open(digest)
        except DamagedArtifact:
            log.warning("its copy of artifact %s is damaged", digest)
            raise

    def open(self, digest: str, warrant: str | None = None) -> IO[bytes]:
        """Fetch it if need be: for the member that signed the warrant, or else for the governor."""
        with suppress(BadArtifact):
            return self.open_own(digest)
        headers = {**_ONE_HOP, wire.WARRANT: warrant} if warrant else _ONE_HOP
        lacking: set[str | None] = {self._organisation}
        doubts = []
        for other in list(self._others):
            try:
                self.own.receive(digest, other.download(digest, self._governor.need(), headers, 0))
            except (NotFound, BadArtifact):
                lacking.add(other.organisation)
            except LedgerError as error:
                # Even a refusal leaves it open: that organisation's peer may be a little behind.
                doubts.append(str(error))
                self._others = sorted(self._others, key=lambda each: each is other)
            else:
                log.info("fetched artifact %s from %s", digest[:12], other.organisation)
                return self.own.open(digest)
        if unheard := set(self._ledger.need(NETWORK).governors) - lacking:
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
        answers: SimpleQueue[_Answer] = SimpleQueue()
        # Threads of their own, not a pool's: copies to one that hangs must not hold up the rest.
        for other in self._others:
            Thread(target=self._copy, args=(digest, member, other, answers), daemon=True).start()
        awaited, everyone = len(self._others), len(state.need(NETWORK).governors)
        doubts: list[str] = []
        while 2 * len(signers := find_signers(state, member, digest, receipts)) <= everyone:
            if not awaited:
                raise Unavailable(
                    f"only {len(signers)} of {everyone} organisations hold artifact {digest},"
                    f" and a majority must: {_why(doubts)}"
                )
            awaited -= 1
            if isinstance(answer := answers.get(), Exception):
                doubts.append(str(answer))
            else:
                # No organisation's answer may displace a good receipt of another's.
                receipts = answer | {name: receipts[name] for name in signers}
        return {name: receipts[name] for name in signers}

    def close(self) -> None:
        for other in self._others:
            other.close()

    def _copy(self, digest: str, member: str, to: Endpoint, answers: SimpleQueue[_Answer]) -> None:
        headers = {wire.STORED_FOR: member}
        try:
            with self.own.open(digest) as file:
                answers.put(to.upload(digest, file, self._governor.need(), headers))
        except Exception as error:
            log.warning("cannot copy artifact %s to %s: %s", digest[:12], to.url, error)
            answers.put(error)


def _why(doubts: list[str]) -> str:
    return "; ".join(doubts) or "list every other organisation's admin app under `others`"
