"""What goes wrong in making or running a network."""

from pocl_ledger.errors import LedgerError


class NetworkError(LedgerError):
    """The message names the cause and the cure."""
