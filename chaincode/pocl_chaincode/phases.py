"""How a contest moves from one phase to the next."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from pocl_chaincode.ballots import assigned, committee, draw_lot, is_judged, is_standing, slate
from pocl_chaincode.encoding import encode
from pocl_chaincode.grants import share
from pocl_chaincode.lineage import add_link
from pocl_chaincode.records import Contest, Link, Model, Phase, Round, Stopping, Task, Verdict
from pocl_chaincode.rewards import calculate_bounds, median
from pocl_chaincode.state import State
from pocl_chaincode.tables import DIRECTORY, GRANT, NETWORK, PROGRESS

OPEN = (Phase.PROPOSE, Phase.REVEAL, Phase.PREDICT, Phase.VOTE, Phase.AGGREGATE)


def begin(state: State, contest: Contest, base: Model) -> Contest:
    return _enter(state, replace(contest, base=base), Phase.PROPOSE, contest.roster)


def end(state: State, contest: Contest, phase: Phase, reason: str = "") -> Contest:
    began = {**contest.began, phase: state.time}
    return replace(contest, phase=phase, reason=reason, waiting=(), began=began)


def close_phase(state: State, round: Round, task: Task, contest: Contest) -> Contest:
    """Go on with the answers that are in."""
    match contest.phase:
        case Phase.PROPOSE:
            return _close_proposals(state, contest)
        case Phase.REVEAL:
            return _close_reveals(state, task, contest)
        case Phase.PREDICT:
            return _close_predictions(state, contest)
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
        camps[encode(verdict if exact else _substance(verdict))].append(verdict)
    for camp in camps.values():
        if 2 * len(camp) > len(contest.aggregators):
            names = {name for verdict in camp for name in verdict.metrics}
            figures = {n: [v.metrics[n] for v in camp if n in v.metrics] for n in names}
            metrics = {n: median(f) for n, f in figures.items() if 2 * len(f) > len(camp)}
            return replace(camp[0], metrics=metrics)
    return None


def calculate_model(base: Model, verdict: Verdict, stopping: Stopping | None) -> Model:
    """The new model, with the count of steps in which its lineage has made no progress."""
    assert verdict.model is not None
    model = Model(verdict.model, verdict.method_state, verdict.metrics)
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
    seconds = getattr(state.need(NETWORK).settings.deadlines, phase)
    return replace(
        contest,
        phase=phase,
        waiting=tuple(sorted(expected)),
        deadline=state.time + int(seconds * 1000),
        began={**contest.began, phase: state.time},
    )


def _close_proposals(state: State, contest: Contest) -> Contest:
    if not contest.proposals:
        return end(state, contest, Phase.VOID, "nobody proposed a model")
    if contest.protocol != "paper":
        norms = (proposal.norms for proposal in contest.proposals.values())
        contest = replace(contest, bounds=calculate_bounds(norms))
    return _enter(state, contest, Phase.REVEAL, contest.proposals)


def _close_reveals(state: State, task: Task, contest: Contest) -> Contest:
    revealed = {name: entry for name, entry in contest.proposals.items() if entry.weights}
    if not revealed:
        return end(state, contest, Phase.VOID, "nobody handed in its weights")
    contest = replace(contest, candidates=draw_lot(task.seed, contest.step, revealed))
    by_records = task.judging == "records"
    state.prefetch(GRANT.key(entry.records or entry.weights or "") for entry in revealed.values())
    if by_records and is_judged(contest):
        for judge, entry in revealed.items():
            share(state, entry.records, judge, assigned(contest, judge))
        return _enter(state, contest, Phase.PREDICT, revealed)
    for name, entry in revealed.items():
        share(state, entry.weights, name, committee(contest, name))
    return _open_vote(state, contest)


def _close_predictions(state: State, contest: Contest) -> Contest:
    state.prefetch(GRANT.key(p.predictions) for p in contest.proposals.values() if p.predictions)
    for name in contest.candidates:
        share(state, contest.proposals[name].predictions, name, committee(contest, name))
    return _open_vote(state, contest)


def _open_vote(state: State, contest: Contest) -> Contest:
    judges = (j for j in contest.candidates if is_standing(contest, j) and slate(contest, j))
    return _enter(state, contest, Phase.VOTE, judges)


def _close_reports(state: State, round: Round, task: Task, contest: Contest) -> Contest:
    verdict = find_majority(contest, exact=True) or find_majority(contest, exact=False)
    if verdict is None:
        return end(state, contest, Phase.VOID, "no majority of aggregators reported one model")
    if verdict.model is None:
        return end(state, replace(contest, verdict=verdict), Phase.VOID, "no candidate survived")
    assert contest.base is not None
    model = calculate_model(contest.base, verdict, task.stopping)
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
    share(state, verdict.model, None, (state.need(PROGRESS, task.name).requester,), miners=True)
    share(state, verdict.method_state, None)
    return end(state, replace(contest, verdict=verdict, result=model), Phase.DONE)


def _substance(verdict: Verdict) -> Verdict:
    """A verdict without its metrics and the wording of its reasons."""
    return replace(
        verdict,
        metrics={},
        disqualified=dict.fromkeys(verdict.disqualified, ""),
        void_ballots=dict.fromkeys(verdict.void_ballots, ""),
    )
