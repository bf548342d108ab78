"""The way in: who may make which call, and which contract takes it."""

from collections.abc import Callable
from typing import Any

from pocl_chaincode import calls as c
from pocl_chaincode import contests, governance, members, rounds, rules, tasks
from pocl_chaincode.money import Intake
from pocl_chaincode.receipts import check_receipts
from pocl_chaincode.records import Member, Outcome, Role
from pocl_chaincode.state import Busy, Refused, State
from pocl_chaincode.tables import MEMBER, NETWORK, OUTCOME
from pocl_chaincode.words import Why

Answer = str | governance.Standing | None
"""The id of what a call made, or where it left a motion."""

Contract = Callable[[State, Member, Any], Answer]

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
    c.Seal: (contests.seal_ballot, _MINER),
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


def process_call(state: State, intake: Intake, call_id: str, call: c.Call) -> Outcome:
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
        answer = _dispatch(state, intake, call)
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


def _dispatch(state: State, intake: Intake, call: c.Call) -> Answer:
    body = call.body
    if isinstance(body, c.Transfer):
        return intake.admit(_authenticate(state, call).name, body)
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
