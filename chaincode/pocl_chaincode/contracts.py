"""The way in: check each call of a batch, and hand it to its contract."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pocl_chaincode import calls as c
from pocl_chaincode import contests, governance, members, rounds, rules, tasks
from pocl_chaincode.encoding import FORMAT
from pocl_chaincode.money import Intake, prefetch_incomes
from pocl_chaincode.receipts import check_receipts
from pocl_chaincode.records import Member, Outcome, Role
from pocl_chaincode.state import Busy, Fetch, Refused, State
from pocl_chaincode.tables import (
    CONTEST,
    MEMBER,
    NETWORK,
    OUTCOME,
    ROUND,
    SPENDING,
    contest_row,
)
from pocl_chaincode.upgrade import upgrade
from pocl_chaincode.words import Why

Answer = str | governance.Standing | None
"""The id of what a call made, or where it left a motion."""

Contract = Callable[[State, Member, Any], Answer]

_PIECE = 50
_cores = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))

_MINER = (Role.MINER,)
_CONTRACTS: dict[type, tuple[Contract, tuple[Role, ...]]] = {
    c.Support: (governance.support, (Role.GOVERNOR,)),
    c.Withdraw: (governance.withdraw, (Role.GOVERNOR,)),
    c.SubmitTask: (tasks.submit_task, (Role.REQUESTER, Role.GOVERNOR)),
    c.CancelTask: (tasks.cancel_task, (Role.REQUESTER, Role.GOVERNOR)),
    c.ResumeTask: (tasks.resume_task, (Role.REQUESTER, Role.GOVERNOR)),
    c.AddRule: (rules.add_rule, _MINER),
    c.RevokeRule: (rules.revoke_rule, _MINER),
    c.StartRound: (rounds.start_round, (Role.GOVERNOR,)),
    c.Propose: (contests.propose, _MINER),
    c.Reveal: (contests.reveal, _MINER),
    c.Predict: (contests.predict, _MINER),
    c.Vote: (contests.cast_vote, _MINER),
    c.Decline: (contests.decline, (Role.MINER, Role.AGGREGATOR)),
    c.Report: (contests.report, (Role.AGGREGATOR,)),
    c.ClosePhase: (contests.close_overdue, tuple(Role)),
}
_FOR_ANY_KEY: dict[type, Callable[[State, c.Call, Any], Answer]] = {
    c.Found: members.found,
    c.OpenWallet: members.open_wallet,
    c.Recover: members.recover,
    c.Apply: governance.apply,
}


def process_batch(fetch: Fetch, batch: c.Batch) -> tuple[list[Outcome], dict[str, bytes]]:
    """Accept or refuse each call alone. Answer with the outcomes, and the keys to write."""
    if len(batch.calls) > c.MAX_BATCH_CALLS or sum(map(len, batch.calls)) > c.MAX_BATCH_BYTES:
        raise Refused(Why.BATCH_TOO_LARGE, calls=c.MAX_BATCH_CALLS, size=c.MAX_BATCH_BYTES)
    opened = list(zip(map(c.call_id, batch.calls), _open_all(batch.calls), strict=True))
    state = State(fetch, batch.time, batch.relay)
    calls = [(call_id, call) for call_id, call in opened if isinstance(call, c.Call)]
    state.prefetch(key for call_id, call in calls for key in _keys_read(call_id, call))
    _check_format(state)
    prefetch_incomes(
        state, ((call.sender, call.body) for _, call in calls if isinstance(call.body, c.Transfer))
    )
    transfers = _Transfers(state)
    outcomes = [
        _process(state, transfers, call_id, call)
        if isinstance(call, c.Call)
        else Outcome.invalid(call_id, call)
        for call_id, call in opened
    ]
    if transfers.intake:
        transfers.intake.close()
        state.keep()
    return outcomes, state.writes()


class _Transfers:
    """Opens the pool only for a batch that has a transfer, so that no other reads its keys."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.intake: Intake | None = None

    def admit(self, sender: Member, transfer: c.Transfer) -> str:
        if self.intake is None:
            relay = self._state.relay
            if relay not in self._state.need(NETWORK).governors:
                raise Busy(Why.NO_RELAY, organisation=relay)
            self.intake = Intake(self._state, relay)
        return self.intake.admit(sender.name, transfer)


def _check_format(state: State) -> None:
    network = state.get(NETWORK)
    if network and network.format > FORMAT:
        raise Refused(Why.NEWER_FORMAT, format=network.format)
    if network and network.format < FORMAT:
        upgrade(state)
        state.keep()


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


def _process(state: State, transfers: _Transfers, call_id: str, call: c.Call) -> Outcome:
    """A well-signed call has one outcome for ever, so sending it again changes nothing."""
    network = state.get(NETWORK)
    if network is None and not isinstance(call.body, c.Found):
        return Outcome.invalid(call_id, c.Invalid(Why.NO_NETWORK))
    if network and network.name != call.network:
        reason = c.Invalid(Why.OTHER_NETWORK, theirs=call.network, ours=network.name)
        return Outcome.invalid(call_id, reason)
    if earlier := state.get(OUTCOME, call_id):
        return earlier
    about = call.kind, call.sender
    try:
        answer = _dispatch(state, transfers, call)
    except Busy as reason:
        state.discard()
        return Outcome(call_id, "busy", *about, "", reason.why.code, reason.values)
    except Refused as reason:
        state.discard()
        outcome = Outcome(call_id, "refused", *about, "", reason.why.code, reason.values)
    else:
        if isinstance(answer, governance.Standing):
            motion, why, values = answer
            outcome = Outcome(call_id, "accepted", *about, motion, why.code, values)
        else:
            outcome = Outcome(call_id, "accepted", *about, answer or "")
    state.put(OUTCOME, call_id, outcome)
    state.keep()
    return outcome


def _dispatch(state: State, transfers: _Transfers, call: c.Call) -> Answer:
    body = call.body
    if isinstance(body, c.Transfer):
        return transfers.admit(_authenticate(state, call), body)
    if type(body) in _FOR_ANY_KEY:
        return _FOR_ANY_KEY[type(body)](state, call, body)
    sender = _authenticate(state, call)
    contract, roles = _CONTRACTS[type(body)]
    if sender.removed:
        raise Refused(Why.SENDER_REMOVED, name=sender.name)
    if sender.role not in roles:
        allowed, role = tuple(map(str, roles)), sender.role.value
        raise Refused(Why.WRONG_ROLE, kind=call.kind, roles=allowed, name=sender.name, role=role)
    answer = contract(state, sender, body)
    # Last, so that a call which can never be accepted is refused for good.
    check_receipts(state, call)
    return answer


def _authenticate(state: State, call: c.Call) -> Member:
    member = state.get(MEMBER, call.sender)
    if member is None:
        raise Refused(Why.NO_MEMBER, name=call.sender)
    if member.key != call.key:
        raise Refused(Why.WRONG_KEY, name=call.sender)
    return member
