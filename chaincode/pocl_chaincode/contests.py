"""The answers that a contest takes: propose, reveal, predict, vote and report."""

from msgspec.structs import replace

from pocl_chaincode.ballots import count_seats, is_judged, slate, tally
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
from pocl_chaincode.grants import share
from pocl_chaincode.phases import OPEN, find_majority
from pocl_chaincode.records import Contest, Member, Phase, Proposal, Round, Task, Verdict
from pocl_chaincode.rounds import advance_round
from pocl_chaincode.state import Busy, Refused, State
from pocl_chaincode.tables import CONTEST, ROUND, TASK, contest_row


def propose(state: State, sender: Member, call: Propose) -> None:
    """Commit a miner to its weights and test records, and to the size of its update."""
    round, task, contest = _awaiting(state, sender, call, Phase.PROPOSE)
    if len(call.norms) != len(task.sizes):
        raise Refused(f"the model has {len(task.sizes)} tensors, not {len(call.norms)}")
    proposal = Proposal(
        call.commitment, call.norms, call.validation_loss, contribution=call.contribution
    )
    _answer(state, round, sender, _with_proposal(contest, sender, proposal))


def reveal(state: State, sender: Member, call: Reveal) -> None:
    """Name the artifacts behind a commitment, now that nobody else can propose."""
    round, task, contest = _awaiting(state, sender, call, Phase.REVEAL)
    proposal = contest.proposals[sender.name]
    if commitment(sender.name, contest.id, call.weights, call.records) != proposal.commitment:
        raise Refused(f"these are not the artifacts that {sender.name} committed to")
    if (call.records is not None) != (task.judging == "records"):
        raise Refused(f"test records go with judging by records; this task's is by {task.judging}")
    share(state, call.weights, sender.name)
    share(state, call.records, sender.name)
    proposal = replace(proposal, weights=call.weights, records=call.records)
    _answer(state, round, sender, _with_proposal(contest, sender, proposal))


def predict(state: State, sender: Member, call: Predict) -> None:
    """Record a candidate's predictions on its judges' test records."""
    round, _, contest = _awaiting(state, sender, call, Phase.PREDICT)
    share(state, call.predictions, sender.name)
    proposal = replace(contest.proposals[sender.name], predictions=call.predictions)
    contest = replace(contest, prediction_order=(*contest.prediction_order, sender.name))
    _answer(state, round, sender, _with_proposal(contest, sender, proposal))


def cast_vote(state: State, sender: Member, call: Vote) -> None:
    """Record one judge's ranking of the candidates that it was given."""
    round, _, contest = _awaiting(state, sender, call, Phase.VOTE)
    given = sorted(slate(contest, sender.name))
    if sorted(call.ranking) != given:
        raise Refused(f"malformed ballot: it must list {', '.join(given)}, once each")
    ballots = {**contest.ballots, sender.name: call.ranking}
    _answer(state, round, sender, replace(contest, ballots=ballots))


def decline(state: State, sender: Member, call: Decline) -> None:
    """Step out of a contest, so that nobody waits."""
    phases = (Phase.PROPOSE, Phase.REVEAL, Phase.PREDICT, Phase.VOTE)
    round, _, contest = _awaiting(state, sender, call, *phases)
    absent = {**contest.absent, sender.name: call.reason or "declined"}
    _answer(state, round, sender, replace(contest, absent=absent))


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
        raise Busy(f"the {contest.phase} phase has {(contest.deadline - state.time) / 1000} s left")
    late = dict.fromkeys(contest.waiting, f"missed the {contest.phase} deadline")
    contest = replace(contest, absent=contest.absent | late, waiting=())
    _answer(state, round, sender, contest)


def check_verdict(contest: Contest, verdict: Verdict) -> None:
    """The winners must be the top of the tally, less those disqualified on the way down."""
    if not set(verdict.void_ballots) <= set(contest.ballots):
        raise Refused("the verdict voids a ballot that was not cast")
    ranking = tally(contest, verdict.void_ballots)
    winners = [name for name in ranking if name not in verdict.disqualified][: count_seats(contest)]
    if list(verdict.winners) != winners:
        source = "ballots" if is_judged(contest) else "proposals"
        raise Refused(f"by the {source}, the winners are {', '.join(winners[:20]) or 'nobody'}")
    examined = ranking[: len(winners) + len(verdict.disqualified)]
    if len(examined) != len(winners) + len(verdict.disqualified) or (
        examined and len(winners) == count_seats(contest) and examined[-1] != winners[-1]
    ):
        raise Refused("the verdict disqualifies a miner that was not in line for a seat")
    if len(verdict.contributions) != len(winners) or (verdict.model is None) == bool(winners):
        raise Refused("a verdict with winners has a model, and one contribution for each")


def _find(state: State, call: ContestCall, *phases: Phase) -> tuple[Round, Task, Contest]:
    contest = state.get(CONTEST, contest_row(call.block, call.contest))
    if contest is None:
        raise Refused(f"block {call.block} has no contest {call.contest[:12]}")
    if contest.phase not in OPEN or contest.phase not in phases:
        raise Refused(f"wrong phase: the contest is at {contest.phase}, not {' or '.join(phases)}")
    round = state.need(ROUND, call.block)
    return round, state.need(TASK, round.task), contest


def _awaiting(
    state: State, sender: Member, call: ContestCall, *phases: Phase
) -> tuple[Round, Task, Contest]:
    round, task, contest = _find(state, call, *phases)
    if sender.name not in contest.waiting:
        raise Refused(
            f"the {contest.phase} phase does not wait for {sender.name}:"
            " it has answered already, or has no part in it"
        )
    return round, task, contest


def _with_proposal(contest: Contest, sender: Member, proposal: Proposal) -> Contest:
    return replace(contest, proposals={**contest.proposals, sender.name: proposal})


def _answer(state: State, round: Round, sender: Member, contest: Contest) -> None:
    waiting = tuple(name for name in contest.waiting if name != sender.name)
    state.put(CONTEST, contest_row(round.block, contest.id), replace(contest, waiting=waiting))
    if not waiting:
        advance_round(state, round)
