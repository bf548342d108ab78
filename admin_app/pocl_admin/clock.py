"""The round clock: it opens rounds and closes overdue phases."""

import time

from pocl_chaincode.calls import ClosePhase, StartRound
from pocl_chaincode.records import Head, Outcome
from pocl_chaincode.tables import HEAD, LANE
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger
from pocl_ledger.views import RoundView


def start_round(ledger: Ledger, governor: Identity) -> tuple[int, Outcome]:
    """Open the next round, with all that is in the pool now. Answer with its block's number."""
    values = ledger.read([HEAD.key()], [LANE.key()])
    block = (HEAD.pick(values) or Head()).block + 1
    chunks = {name: lane.chunks for name, lane in LANE.rows(values).items()}
    return block, ledger.send([governor.sign(StartRound(block, chunks))])[0]


def overdue_calls(view: RoundView, member: Identity) -> list[bytes]:
    """The calls that close every phase whose deadline has passed."""
    now = time.time() * 1000
    return [
        member.sign(ClosePhase(view.round.block, contest.id, contest.phase), nonce="")
        for contest in view.open_contests
        if contest.waiting and contest.deadline <= now
    ]


def seconds_to_deadline(view: RoundView) -> float | None:
    """None if no phase waits for anyone."""
    deadlines = [contest.deadline for contest in view.open_contests if contest.waiting]
    return max(0.0, min(deadlines) / 1000 - time.time()) if deadlines else None
