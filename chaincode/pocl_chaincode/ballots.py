"""Who judges whom, and on what."""

from collections.abc import Iterable
from typing import NamedTuple

from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Contest

COMMITTEE = 10

QUORUM = 3
"""With fewer candidates a ballot can tell nobody apart, so all win, unjudged and unpaid."""


class Candidate(NamedTuple):
    """All that a candidate's model follows from, as it is judged and as it is averaged."""

    weights: str
    start: str
    norms: tuple[int, ...]
    bounds: tuple[int, ...] | None
    dilution: int
    previous: str | None
    """The model before the start, if only what is new beside that last step is judged."""


def draw_lot(seed: int, step: int, miners: Iterable[str]) -> tuple[str, ...]:
    """An order that depends on no one's timing or data, nor on who else is in the draw."""
    return tuple(sorted(miners, key=lambda miner: digest("lot", seed, step, miner)))


def committee(contest: Contest, candidate: str) -> tuple[str, ...]:
    """A candidate's judges: those who follow it in the lot, taken as a ring."""
    return _neighbours(contest, candidate, 1)


def assigned(contest: Contest, judge: str) -> tuple[str, ...]:
    """The candidates whose committees a judge sits on."""
    return _neighbours(contest, judge, -1)


def slate(contest: Contest, judge: str) -> tuple[str, ...]:
    """The candidates on a judge's ballot, in the order that breaks ties."""
    given = [name for name in assigned(contest, judge) if is_standing(contest, name)]
    return tuple(sorted(given, key=tie_order(contest).index))


def is_standing(contest: Contest, candidate: str) -> bool:
    """Whether a candidate has handed in all that its judges need."""
    proposal = contest.proposals[candidate]
    return proposal.records is None or proposal.predictions is not None or not is_judged(contest)


def is_judged(contest: Contest) -> bool:
    return len(contest.candidates) >= QUORUM


def is_deserted(contest: Contest) -> bool:
    """Whether more than half of those who take part are absent, so that few could set the model."""
    taking_part = contest.roster.keys() - {*contest.sitting_out, *contest.removed}
    return 2 * len(taking_part & contest.absent.keys()) > len(taking_part)


def checks_losers(contest: Contest) -> bool:
    """Whether aggregators repeat the losers' predictions too, since those earn credit."""
    return contest.terms.credit and bool(contest.prediction_order)


def count_seats(contest: Contest) -> int:
    return contest.seats if is_judged(contest) else QUORUM


def describe_candidate(contest: Contest, name: str) -> Candidate:
    """A candidate is judged on one part in K of its update, which is what a mean of K takes of it.

    A whole update from skewed data fits other miners' records worse than no update does, so
    judging that would seat free riders.
    """
    entry = contest.proposals[name]
    assert entry.weights and contest.base
    dilution = min(contest.seats, len(contest.candidates), contest.terms.most_dilution)
    start, previous = contest.base.weights, contest.base.previous
    if not contest.terms.only_new:
        previous = None
    return Candidate(entry.weights, start, entry.norms, contest.bounds, dilution, previous)


def tie_order(contest: Contest) -> tuple[str, ...]:
    return (contest.terms.ties == "arrival" and contest.prediction_order) or contest.candidates


def _neighbours(contest: Contest, miner: str, direction: int) -> tuple[str, ...]:
    ring = contest.candidates
    if not is_judged(contest):
        return ()
    place = ring.index(miner)
    reach = min(COMMITTEE, len(ring) - 1)
    return tuple(ring[(place + direction * k) % len(ring)] for k in range(1, reach + 1))
