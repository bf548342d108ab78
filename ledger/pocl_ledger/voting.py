"""From a change that a governor types to a vote on one motion."""

from pocl_chaincode.calls import Support
from pocl_chaincode.governance import find_repeat, motion_id
from pocl_chaincode.records import Change, Issue
from pocl_chaincode.state import State
from pocl_chaincode.tables import MOTION
from pocl_ledger.errors import Misconfigured
from pocl_ledger.ledger import Ledger


def approval(ledger: Ledger, change: Change, *, again: bool = False) -> Support:
    """A vote for the change's open motion, or one that proposes it.

    Any other change does no harm when it is made twice, but an issue of money pays twice. So one
    that has passed is proposed anew only with `again`, and not by an approval that comes late.
    """
    state = State(ledger.fetch)
    repeat = find_repeat(state, change)
    is_open = state.get(MOTION, motion_id(change, repeat)) is not None
    if isinstance(change, Issue) and not (again or is_open):
        earlier = (motion_id(change, number) for number in reversed(range(repeat)))
        if passed := next((id for id in earlier if state.need(MOTION, id).status == "passed"), ""):
            raise Misconfigured(
                f"this issue has already passed, as motion {passed}, so nothing more was done."
                " To issue the same amount once more, add --again, or tick that box"
            )
    return Support(change, True, repeat)
