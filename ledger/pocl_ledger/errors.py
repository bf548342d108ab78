"""The ways in which talking to a ledger can fail. Sending a call again is safe after each."""

from pocl_chaincode.records import Outcome


class LedgerError(Exception):
    """The message names the cause and, where there is one, the cure."""


class Unavailable(LedgerError):
    """Nothing was done, because something could not be reached. Try again."""


class Conflict(Unavailable):
    """The transaction lost a race with another, and had no effect."""


class OutcomeUnknown(Unavailable):
    """The transaction was submitted, and may or may not have taken effect."""


class SlowDown(Unavailable):
    """An admin app has too much to do, took nothing, and asks for a pause of `seconds`."""

    def __init__(self, message: str, seconds: float = 1) -> None:
        super().__init__(message)
        self.seconds = seconds


class CallRefused(LedgerError):
    """The contracts did not accept a call that had to succeed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.note)


class BadArtifact(LedgerError):
    """No copy of an artifact exists, or none matches its hash."""


class DamagedArtifact(BadArtifact):
    """There are bytes under an artifact's name, and they have another hash."""


class BadEvidence(LedgerError):
    """A ledger's history is not what was written, or not what its organisations signed."""


class Misconfigured(LedgerError):
    """A file, a name or an address that the user gave cannot be used."""


class Forbidden(LedgerError):
    """The admin app does not let this key do that."""


class Denied(Forbidden):
    """The key is proven, and its role does not reach that far."""


class NotFound(LedgerError):
    """The ledger holds nothing under the name that was asked for."""
