"""The answers that a contest takes: propose, reveal, predict, vote and report."""

from msgspec.structs import replace

from pocl_chaincode.ballots import checks_losers, count_seats, slate
from pocl_chaincode.calls import (
    ClosePhase,
    ContestCall,
    Decline,
    Predict,
    Propose,
    Report,
    Reveal,
    Vote,
    commitment,
)
from pocl_chaincode.phases import OPEN, find_majority
from pocl_chaincode.records import Contest, Member, Phase, Proposal, Round, Task, Verdict
from pocl_chaincode.rounds import advance_round
from pocl_chaincode.state import Busy, Refused, State
from pocl_chaincode.tables import CONTEST, LINK, ROUND, TASK, contest_row
from pocl_chaincode.tally import tally
from pocl_chaincode.words import Why


def propose(state: State, sender: Member, call: Propose) -> None:
    """Commit a miner to its weights and test records, and to the size of its update."""
    round, task, contest = _awaiting(state, sender, call, Phase.PROPOSE)
    if len(call.norms) != len(task.sizes):
        raise Refused(Why.WRONG_TENSORS, tensors=len(task.sizes), norms=len(call.norms))
    proposal = Proposal(
        call.commitment, call.norms, call.validation_loss, contribution=call.contribution
    )
    _answer(state, round, sender, _with_proposal(contest, sender, proposal))


def reveal(state: State, sender: Member, call: Reveal) -> None:
    """Name the artifacts behind a commitment, now that nobody else can propose."""
    round, task, contest = _awaiting(state, sender, call, Phase.REVEAL)
    proposal = contest.proposals[sender.name]
    if commitment(sender.name, contest.id, call.weights, call.records) != proposal.commitment:
        raise Refused(Why.NOT_COMMITTED, name=sender.name)
    if (call.records is not None) != task.sends_records:
        raise Refused(Why.WRONG_RECORDS, judging=task.judging)
    proposal = replace(proposal, weights=call.weights, records=call.records)
    _answer(state, round, sender, _with_proposal(contest, sender, proposal))


def predict(state: State, sender: Member, call: Predict) -> None:
    """Record a candidate's predictions on its judges' test records."""
    round, _, contest = _awaiting(state, sender, call, Phase.PREDICT)
    proposal = replace(contest.proposals[sender.name], predictions=call.predictions)
    contest = replace(contest, prediction_order=(*contest.prediction_order, sender.name))
    _answer(state, round, sender, _with_proposal(contest, sender, proposal))


def cast_vote(state: State, sender: Member, call: Vote) -> None:
    """Record one judge's ranking of the candidates that it was given, and its line."""
    round, _, contest = _awaiting(state, sender, call, Phase.VOTE)
    given = sorted(slate(contest, sender.name))
    if sorted(call.ranking) != given:
        raise Refused(Why.BAD_BALLOT, candidates=tuple(given))
    most = len(given) // 2 if contest.terms.credit else 0
    if call.below > most:
        raise Refused(Why.BAD_LINE, most=most)
    if call.below:
        contest = replace(contest, lines={**contest.lines, sender.name: call.below})
    ballots = {**contest.ballots, sender.name: call.ranking}
    _answer(state, round, sender, replace(contest, ballots=ballots))


def decline(state: State, sender: Member, call: Decline) -> None:
    """Step out of a contest, so that nobody waits."""
    round, _, contest = _awaiting(state, sender, call, *OPEN)
    absent = {**contest.absent, sender.name: call.reason or Why.DECLINED.code}
    contest = replace(contest, absent=absent)
    if contest.phase == Phase.AGGREGATE:
        if 2 * len(absent.keys() & contest.aggregators) >= len(contest.aggregators):
            contest = replace(contest, waiting=())
    elif call.sits_out and contest.phase == Phase.PROPOSE:
        # Whoever trained the step before does take part, whatever has become of its data.
        parent = state.need(LINK, contest.parent)
        if sender.name not in parent.roster or sender.name in parent.absent:
            contest = replace(contest, sitting_out=(*contest.sitting_out, sender.name))
    _answer(state, round, sender, contest)


def report(state: State, sender: Member, call: Report) -> None:
    """Record an aggregator's verdict. The contest ends as soon as a majority are of one mind."""
    round, _, contest = _awaiting(state, sender, call, Phase.AGGREGATE)
    check_verdict(contest, call.verdict)
    contest = replace(contest, reports={**contest.reports, sender.name: call.verdict})
    if find_majority(contest, exact=True):
        contest = replace(contest, waiting=())
    _answer(state, round, sender, contest)


def close_overdue(state: State, sender: Member, call: ClosePhase) -> None:
    """Go on without those who missed the deadline."""
    round, _, contest = _find(state, call, call.phase)
    if state.time < contest.deadline:
        seconds = (contest.deadline - state.time) / 1000
        raise Busy(Why.NOT_OVERDUE, phase=contest.phase.value, seconds=seconds)
    late = dict.fromkeys(contest.waiting, Why[f"MISSED_{contest.phase.name}"].code)
    contest = replace(contest, absent=contest.absent | late, waiting=())
    _answer(state, round, sender, contest)


def check_verdict(contest: Contest, verdict: Verdict) -> None:
    """The winners must be the top of the tally, less those disqualified on the way down."""
    if not set(verdict.void_ballots) <= set(contest.ballots):
        raise Refused(Why.UNCAST_BALLOT)
    ranking = tally(contest, verdict.void_ballots)
    winners = [name for name in ranking if name not in verdict.disqualified][: count_seats(contest)]
    if list(verdict.winners) != winners:
        raise Refused(Why.WRONG_WINNERS, winners=tuple(winners[:20]))
    if len(winners) == count_seats(contest) and not checks_losers(contest):
        ranking = ranking[: ranking.index(winners[-1])]
    if not verdict.disqualified.keys() <= set(ranking):
        raise Refused(Why.NOT_IN_LINE)
    if len(verdict.contributions) != len(winners) or (verdict.model is None) == bool(winners):
        raise Refused(Why.INCOMPLETE_VERDICT)


def _find(state: State, call: ContestCall, *phases: Phase) -> tuple[Round, Task, Contest]:
    contest = state.get(CONTEST, contest_row(call.block, call.contest))
    if contest is None:
        raise Refused(Why.NO_CONTEST, block=call.block, contest=call.contest[:12])
    if contest.phase not in OPEN or contest.phase not in phases:
        raise Refused(Why.WRONG_PHASE, phase=contest.phase.value, phases=tuple(map(str, phases)))
    round = state.need(ROUND, call.block)
    return round, state.need(TASK, round.task), contest


def _awaiting(
    state: State, sender: Member, call: ContestCall, *phases: Phase
) -> tuple[Round, Task, Contest]:
    round, task, contest = _find(state, call, *phases)
    if sender.name not in contest.waiting:
        raise Refused(Why.NOT_AWAITED, phase=contest.phase.value, name=sender.name)
    return round, task, contest


def _with_proposal(contest: Contest, sender: Member, proposal: Proposal) -> Contest:
    return replace(contest, proposals={**contest.proposals, sender.name: proposal})


def _answer(state: State, round: Round, sender: Member, contest: Contest) -> None:
    waiting = tuple(name for name in contest.waiting if name != sender.name)
    state.put(CONTEST, contest_row(round.block, contest.id), replace(contest, waiting=waiting))
    if not waiting:
        advance_round(state, round)
