"""What goes wrong in making or running a network."""

from pocl_ledger.errors import Misconfigured


class NetworkError(Misconfigured):
    """The message names the cause and the cure."""
