"""Running a batch of calls quickly. Nothing here decides a call's outcome: `contracts` does."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pocl_chaincode import calls as c
from pocl_chaincode.contracts import process_call
from pocl_chaincode.money import Intake, prefetch_incomes
from pocl_chaincode.records import Outcome
from pocl_chaincode.state import Fetch, Refused, State
from pocl_chaincode.tables import CONTEST, MEMBER, NETWORK, OUTCOME, ROUND, SPENDING, contest_row
from pocl_chaincode.upgrade import upgrade_if_older
from pocl_chaincode.words import Why

_PIECE = 50
_cores = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))


def process_batch(fetch: Fetch, batch: c.Batch) -> tuple[list[Outcome], dict[str, bytes]]:
    """Accept or refuse each call alone. Answer with the outcomes, and the keys to write."""
    if len(batch.calls) > c.MAX_BATCH_CALLS or sum(map(len, batch.calls)) > c.MAX_BATCH_BYTES:
        raise Refused(Why.BATCH_TOO_LARGE, calls=c.MAX_BATCH_CALLS, size=c.MAX_BATCH_BYTES)
    opened = list(zip(map(c.call_id, batch.calls), _open_all(batch.calls), strict=True))
    state = State(fetch, batch.time, batch.relay)
    calls = [(call_id, call) for call_id, call in opened if isinstance(call, c.Call)]
    state.prefetch(key for call_id, call in calls for key in _keys_read(call_id, call))
    upgrade_if_older(state)
    prefetch_incomes(
        state, ((call.sender, call.body) for _, call in calls if isinstance(call.body, c.Transfer))
    )
    intake = Intake(state)
    outcomes = [
        process_call(state, intake, call_id, call)
        if isinstance(call, c.Call)
        else Outcome.invalid(call_id, call)
        for call_id, call in opened
    ]
    intake.close()
    state.keep()
    return outcomes, state.writes()


def _open_all(calls: Sequence[bytes]) -> list[c.Call | c.Invalid]:
    """Checking signatures is half the work of a full batch, and can use several cores."""
    pieces = [calls[at : at + _PIECE] for at in range(0, len(calls), _PIECE)]
    spread = _cores.map if len(pieces) > 1 else map
    return [call for piece in spread(lambda piece: [*map(_open, piece)], pieces) for call in piece]


def _open(signed: bytes) -> c.Call | c.Invalid:
    try:
        return c.open_call(signed)
    except c.Invalid as error:
        return error


def _keys_read(call_id: str, call: c.Call) -> Iterator[str]:
    """What a call is sure to read. Anything else costs a round trip of its own."""
    yield from (NETWORK.key(), OUTCOME.key(call_id), MEMBER.key(call.sender))
    body = call.body
    if isinstance(body, c.Transfer):
        yield from (MEMBER.key(body.to), SPENDING.key(call.sender))
    elif isinstance(body, c.ContestCall):
        yield from (ROUND.key(body.block), CONTEST.key(contest_row(body.block, body.contest)))
