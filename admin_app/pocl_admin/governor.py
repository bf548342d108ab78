"""The key with which an admin app acts: that of its organisation's governor, whoever that is."""

import logging
from pathlib import Path

from pocl_chaincode.tables import MEMBER, NETWORK
from pocl_ledger.errors import LedgerError, Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger

log = logging.getLogger(__name__)


class GovernorKey:
    """The configured key at first. A successor's is looked for in a folder, as NAME.key."""

    def __init__(self, identity: Identity, folder: Path, organisation: str, ledger: Ledger) -> None:
        self.organisation = organisation
        self.identity = identity
        """The last key that it found. It is dead while `lacks` is set."""
        self.lacks: str | None = None
        """The governor whose key it needs and does not have."""
        self._folder = folder
        self._ledger = ledger

    def follow(self) -> None:
        """Look who the governor is now."""
        network = self._ledger.get(NETWORK)
        name = network.governors.get(self.organisation) if network else None
        if name is None or name == self.identity.name:
            self.lacks = None
            return
        path, key = self._folder / f"{name}.key", self._ledger.need(MEMBER, name).key
        try:
            successor = Identity.load(path)
        except LedgerError:
            successor = None
        if successor and (successor.name, successor.key) == (name, key):
            log.info("acts as %s from now on", name)
            self.identity, self.lacks = successor, None
        elif self.lacks != name:
            log.error(
                "%s has been replaced: copy the key of %s to %s", self.identity.name, name, path
            )
            self.lacks = name

    def need(self) -> Identity:
        if self.lacks:
            raise Unavailable(f"the admin app of {self.organisation} lacks the key of {self.lacks}")
        return self.identity
