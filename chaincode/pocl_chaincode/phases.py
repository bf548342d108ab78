"""How a contest moves from one phase to the next."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median_low

from msgspec.structs import replace

from pocl_chaincode.ballots import draw_lot, is_deserted, is_judged, is_standing, slate
from pocl_chaincode.encoding import encode
from pocl_chaincode.grants import share
from pocl_chaincode.lineage import add_link
from pocl_chaincode.records import Contest, Link, Model, Phase, Round, Stopping, Task, Verdict
from pocl_chaincode.rewards import calculate_bounds
from pocl_chaincode.state import State
from pocl_chaincode.tables import DIRECTORY, NETWORK, PROGRESS
from pocl_chaincode.tally import calculate_credit
from pocl_chaincode.words import Why

OPEN = (Phase.PROPOSE, Phase.REVEAL, Phase.PREDICT, Phase.VOTE, Phase.AGGREGATE)


def begin(state: State, round: Round, contest: Contest, base: Model) -> Contest:
    contest = _enter(state, replace(contest, base=base), Phase.PROPOSE, contest.roster)
    for name in round.removed:
        contest = remove_miner(contest, name)
    return contest


def end(state: State, contest: Contest, phase: Phase, why: Why | None = None) -> Contest:
    began, reason = {**contest.began, phase: state.time}, why.code if why else ""
    return replace(contest, phase=phase, reason=reason, waiting=(), began=began)


def remove_miner(contest: Contest, name: str) -> Contest:
    """Once the aggregators are at work the ranking stands, and only its pay can be stopped."""
    if name not in contest.roster or name in contest.removed or contest.phase == Phase.AGGREGATE:
        return contest
    return replace(
        contest,
        waiting=tuple(other for other in contest.waiting if other != name),
        absent={**contest.absent, name: Why.WAS_REMOVED.code},
        removed=(*contest.removed, name),
        ballots={judge: ballot for judge, ballot in contest.ballots.items() if judge != name},
    )


def remove_aggregator(contest: Contest, name: str) -> Contest:
    contest = replace(
        contest,
        waiting=tuple(other for other in contest.waiting if other != name),
        aggregators=tuple(other for other in contest.aggregators if other != name),
        reports={other: report for other, report in contest.reports.items() if other != name},
    )
    return replace(contest, waiting=()) if find_majority(contest, exact=True) else contest


def set_deadline(state: State, contest: Contest) -> Contest:
    """By the settings now in force, from when the phase began."""
    seconds = getattr(state.need(NETWORK).settings.deadlines, contest.phase)
    return replace(contest, deadline=contest.began[contest.phase] + int(seconds * 1000))


def close_phase(state: State, round: Round, task: Task, contest: Contest) -> Contest:
    """Go on with the answers that are in."""
    if contest.proposals and contest.phase != Phase.AGGREGATE and is_deserted(contest):
        return end(state, contest, Phase.VOID, Why.MOST_ABSENT)
    match contest.phase:
        case Phase.PROPOSE:
            return _close_proposals(state, contest)
        case Phase.REVEAL:
            return _close_reveals(state, task, contest)
        case Phase.PREDICT:
            return _open_vote(state, contest)
        case Phase.VOTE:
            contest = replace(contest, aggregators=state.need(DIRECTORY).aggregators)
            return _enter(state, contest, Phase.AGGREGATE, contest.aggregators)
        case _:
            return _close_reports(state, round, task, contest)


def find_majority(contest: Contest, *, exact: bool) -> Verdict | None:
    """The verdict of most aggregators, counting those that are silent.

    Metrics come from a forward pass, so they may differ between machines. Unless `exact`, reports
    that differ in nothing else agree, and each metric is their median.
    """
    camps: defaultdict[bytes, list[Verdict]] = defaultdict(list)
    for _, verdict in sorted(contest.reports.items()):
        camps[encode(verdict if exact else substance(verdict))].append(verdict)
    for camp in camps.values():
        if 2 * len(camp) > len(contest.aggregators):
            names = {name for verdict in camp for name in verdict.metrics}
            figures = {n: [v.metrics[n] for v in camp if n in v.metrics] for n in names}
            metrics = {n: median_low(f) for n, f in figures.items() if 2 * len(f) > len(camp)}
            return replace(camp[0], metrics=metrics)
    return None


def calculate_model(contest: Contest, verdict: Verdict, stopping: Stopping | None) -> Model:
    """The new model, with the count of steps in which its lineage has made no progress."""
    assert contest.base and verdict.model
    base, credit = contest.base, calculate_credit(contest, verdict)
    model = Model(
        verdict.model, verdict.method_state, verdict.metrics, previous=base.weights, credit=credit
    )
    if stopping is None:
        return model
    best, loss = base.best_loss, verdict.metrics.get("loss")
    if stopping.by == "change":
        progress = verdict.change > stopping.threshold
    else:
        progress = loss is not None and (best is None or best - loss > stopping.threshold)
        best = loss if progress else best
    stale = 0 if progress else base.stale + 1
    return replace(model, best_loss=best, stale=stale, converged=stale >= stopping.patience)


def _enter(state: State, contest: Contest, phase: Phase, expected: Iterable[str]) -> Contest:
    waiting = tuple(sorted(name for name in expected if name not in contest.removed))
    began = {**contest.began, phase: state.time}
    return set_deadline(state, replace(contest, phase=phase, waiting=waiting, began=began))


def _close_proposals(state: State, contest: Contest) -> Contest:
    if not contest.proposals:
        return end(state, contest, Phase.VOID, Why.NOBODY_PROPOSED)
    if contest.terms.clip:
        norms = (proposal.norms for proposal in contest.proposals.values())
        contest = replace(contest, bounds=calculate_bounds(norms))
    return _enter(state, contest, Phase.REVEAL, contest.proposals)


def _close_reveals(state: State, task: Task, contest: Contest) -> Contest:
    entries = contest.proposals.items()
    revealed = [name for name, entry in entries if entry.weights and name not in contest.removed]
    if not revealed:
        return end(state, contest, Phase.VOID, Why.NOBODY_REVEALED)
    contest = replace(contest, candidates=draw_lot(task.seed, contest.step, revealed))
    if task.sends_records and is_judged(contest):
        return _enter(state, contest, Phase.PREDICT, revealed)
    return _open_vote(state, contest)


def _open_vote(state: State, contest: Contest) -> Contest:
    judges = (j for j in contest.candidates if is_standing(contest, j) and slate(contest, j))
    return _enter(state, contest, Phase.VOTE, judges)


def _close_reports(state: State, round: Round, task: Task, contest: Contest) -> Contest:
    verdict = find_majority(contest, exact=True) or find_majority(contest, exact=False)
    if verdict is None:
        why = Why.NO_MAJORITY if contest.aggregators else Why.NO_AGGREGATORS
        return end(state, contest, Phase.VOID, why)
    if verdict.model is None:
        return end(state, replace(contest, verdict=verdict), Phase.VOID, Why.NO_SURVIVOR)
    model = calculate_model(contest, verdict, task.stopping)
    link = Link(
        contest.id,
        contest.parent,
        contest.track,
        contest.step,
        contest.roster,
        model,
        round.number,
        round.block,
        contest.left_out,
        tuple(sorted(contest.roster.keys() - contest.proposals)),
        verdict.winners,
        task.name,
    )
    add_link(state, link)
    share(state, verdict.model, state.need(PROGRESS, task.name).requester, miners=True)
    return end(state, replace(contest, verdict=verdict, result=model), Phase.DONE)


def substance(verdict: Verdict) -> Verdict:
    """A verdict without its metrics and the wording of its reasons."""
    return replace(
        verdict,
        metrics={},
        disqualified=dict.fromkeys(verdict.disqualified, ""),
        void_ballots=dict.fromkeys(verdict.void_ballots, ""),
    )
