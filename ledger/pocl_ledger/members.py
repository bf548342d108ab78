"""Questions about members and motions."""

from pocl_chaincode.records import Motion
from pocl_chaincode.tables import DIRECTORY, MEMBER, MOTION
from pocl_ledger.ledger import Ledger


def read_current_miners(ledger: Ledger) -> list[str]:
    """Those that have not been removed, in the order of their admission."""
    names = ledger.need(DIRECTORY).miners
    members = ledger.get_many(MEMBER, names)
    return [name for name in names if not members[name].removed]


def read_motions(ledger: Ledger, *, decided: bool = False) -> dict[str, Motion]:
    """The open motions by their ids, or else the decided ones, oldest first."""
    motions = ledger.rows(MOTION).items()
    chosen = (row for row in motions if (row[1].status != "open") == decided)
    return dict(sorted(chosen, key=lambda row: row[1].decided or row[1].opened))
