"""One organisation's way to the network, as its dashboard is given it."""

from dataclasses import dataclass, field

from pocl_ledger.artifacts import Artifacts
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class Door:
    organisation: str
    governor: Identity
    ledger: Ledger
    artifacts: Artifacts
    """Fetches from the other organisations what the governor may read, and copies lasting puts."""
    password: str = field(repr=False)
    """The dashboard's. The app guards only its own API: every page must ask for this."""
    tls: bool
