"""One organisation's way to the network, as its dashboard is given it."""

from dataclasses import dataclass, field

from pocl_admin.governor import Governor
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class Door:
    organisation: str
    keys: Governor
    ledger: Ledger
    artifacts: Artifacts
    """Fetches from the other organisations what the governor may read, and copies to them."""
    password: str = field(repr=False)
    """The dashboard's. The app guards only its own API: every page must ask for this."""
    tls: bool

    @property
    def governor(self) -> Identity:
        return self.keys.identity
