"""The way in: check each call of a batch, and hand it to its contract."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pocl_chaincode import calls as c
from pocl_chaincode import contests, governance, rounds, rules, tasks
from pocl_chaincode.encoding import FORMAT
from pocl_chaincode.money import Intake, prefetch_incomes
from pocl_chaincode.records import Member, Outcome, Role
from pocl_chaincode.state import Busy, Fetch, Refused, State
from pocl_chaincode.tables import (
    CONTEST,
    GRANT,
    MEMBER,
    NETWORK,
    OUTCOME,
    ROUND,
    SPENDING,
    contest_row,
)

Contract = Callable[[State, Member, Any], str | None]

_PIECE = 50
_cores = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))

_MINER = (Role.MINER,)
_CONTRACTS: dict[type, tuple[Contract, tuple[Role, ...]]] = {
    c.Support: (governance.support, (Role.GOVERNOR,)),
    c.SubmitTask: (tasks.submit_task, (Role.REQUESTER, Role.GOVERNOR)),
    c.CancelTask: (tasks.cancel_task, (Role.REQUESTER, Role.GOVERNOR)),
    c.AddRule: (rules.add_rule, _MINER),
    c.RevokeRule: (rules.revoke_rule, _MINER),
    c.StartRound: (rounds.start_round, (Role.GOVERNOR,)),
    c.Propose: (contests.propose, _MINER),
    c.Reveal: (contests.reveal, _MINER),
    c.Predict: (contests.predict, _MINER),
    c.Vote: (contests.cast_vote, _MINER),
    c.Decline: (contests.decline, _MINER),
    c.Report: (contests.report, (Role.AGGREGATOR,)),
    c.ClosePhase: (contests.close_overdue, tuple(Role)),
}


def process_batch(fetch: Fetch, batch: c.Batch) -> tuple[list[Outcome], dict[str, bytes]]:
    """Accept or refuse each call alone. Answer with the outcomes, and the keys to write."""
    if len(batch.calls) > c.MAX_BATCH_CALLS or sum(map(len, batch.calls)) > c.MAX_BATCH_BYTES:
        raise Refused(f"a batch may have {c.MAX_BATCH_CALLS} calls and {c.MAX_BATCH_BYTES} bytes")
    opened = list(zip(map(c.call_id, batch.calls), _open_all(batch.calls), strict=True))
    state = State(fetch, batch.time)
    calls = [(call_id, call) for call_id, call in opened if isinstance(call, c.Call)]
    state.prefetch(key for call_id, call in calls for key in _keys_read(call_id, call))
    prefetch_incomes(
        state, ((call.sender, call.body) for _, call in calls if isinstance(call.body, c.Transfer))
    )
    transfers = _Transfers(state, batch.relay)
    outcomes = [
        _process(state, transfers, call_id, call)
        if isinstance(call, c.Call)
        else Outcome(call_id, "invalid", note=call)
        for call_id, call in opened
    ]
    if transfers.intake:
        transfers.intake.close()
        state.keep()
    return outcomes, state.writes()


class _Transfers:
    """Opens the pool only for a batch that has a transfer, so that no other reads its keys."""

    def __init__(self, state: State, relay: str) -> None:
        self._state = state
        self._relay = relay
        self.intake: Intake | None = None

    def admit(self, sender: Member, transfer: c.Transfer) -> str:
        if self.intake is None:
            if self._relay not in self._state.need(NETWORK).governors:
                raise Busy(f"{self._relay} is not an organisation of this network: try another")
            self.intake = Intake(self._state, self._relay)
        return self.intake.admit(sender.name, transfer)


def _open_all(calls: Sequence[bytes]) -> list[c.Call | str]:
    """Checking signatures is half the work of a full batch, and can use several cores."""
    pieces = [calls[at : at + _PIECE] for at in range(0, len(calls), _PIECE)]
    spread = _cores.map if len(pieces) > 1 else map
    return [call for piece in spread(lambda piece: [*map(_open, piece)], pieces) for call in piece]


def _open(signed: bytes) -> c.Call | str:
    try:
        return c.open_call(signed)
    except c.Invalid as error:
        return str(error)


def _keys_read(call_id: str, call: c.Call) -> Iterator[str]:
    """What a call is sure to read. Anything else costs a round trip of its own."""
    yield from (NETWORK.key(), OUTCOME.key(call_id), MEMBER.key(call.sender))
    body = call.body
    if isinstance(body, c.Transfer):
        yield from (MEMBER.key(body.to), SPENDING.key(call.sender))
    elif isinstance(body, c.ContestCall):
        yield from (ROUND.key(body.block), CONTEST.key(contest_row(body.block, body.contest)))
        if isinstance(body, c.Reveal):
            yield from (GRANT.key(name) for name in (body.weights, body.records) if name)
        elif isinstance(body, c.Predict):
            yield GRANT.key(body.predictions)


def _process(state: State, transfers: _Transfers, call_id: str, call: c.Call) -> Outcome:
    """A well-signed call has one outcome for ever, so sending it again changes nothing."""
    network = state.get(NETWORK)
    if network is None and not isinstance(call.body, c.Found):
        return Outcome(call_id, "invalid", note="this ledger holds no network yet")
    if network and network.format > FORMAT:
        raise Refused(f"the state has format {network.format}: upgrade this chaincode")
    if network and network.name != call.network:
        note = f"the call is for network {call.network}, and this is {network.name}"
        return Outcome(call_id, "invalid", note=note)
    if earlier := state.get(OUTCOME, call_id):
        return earlier
    try:
        note = _dispatch(state, transfers, call) or ""
        outcome = Outcome(call_id, "accepted", call.kind, call.sender, note)
    except Busy as reason:
        state.discard()
        return Outcome(call_id, "busy", call.kind, call.sender, str(reason))
    except Refused as reason:
        state.discard()
        outcome = Outcome(call_id, "refused", call.kind, call.sender, str(reason))
    state.put(OUTCOME, call_id, outcome)
    state.keep()
    return outcome


def _dispatch(state: State, transfers: _Transfers, call: c.Call) -> str | None:
    body = call.body
    if isinstance(body, c.Transfer):
        return transfers.admit(_authenticate(state, call), body)
    if isinstance(body, c.Apply):
        return governance.apply(state, call, body)
    if isinstance(body, c.Found):
        governance.found(state, call, body)
        return None
    if isinstance(body, c.OpenWallet):
        governance.open_wallet(state, call)
        return None
    sender = _authenticate(state, call)
    contract, roles = _CONTRACTS[type(body)]
    if sender.removed:
        raise Refused(f"{sender.name} has been removed from the network")
    if sender.role not in roles:
        raise Refused(
            f"wrong role: {call.kind} takes the role of {' or '.join(roles)},"
            f" and {sender.name} has that of {sender.role}"
        )
    return contract(state, sender, body)


def _authenticate(state: State, call: c.Call) -> Member:
    member = state.get(MEMBER, call.sender)
    if member is None:
        raise Refused(f"there is no member {call.sender}: apply, or open a wallet")
    if member.key != call.key:
        raise Refused(f"bad signature: this is not the key of {call.sender}")
    return member
