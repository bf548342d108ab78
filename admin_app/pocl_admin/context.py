"""What an admin app's API and dashboard both work with."""

from dataclasses import dataclass, field

from pocl_admin.governor import GovernorKey
from pocl_ledger.artifacts import Artifacts
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger


@dataclass(frozen=True)
class AdminContext:
    organisation: str
    governor_key: GovernorKey
    ledger: Ledger
    artifacts: Artifacts
    """Fetches from the other organisations what the governor may read, and copies to them."""
    password: str = field(repr=False)
    """The dashboard's. The app guards only its own API: every page must ask for this."""
    tls: bool

    @property
    def governor(self) -> Identity:
        return self.governor_key.identity
