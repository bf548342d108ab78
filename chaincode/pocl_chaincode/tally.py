"""How ballots become points, points become credit, and credit becomes seats."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pocl_chaincode.ballots import is_standing, tie_order
from pocl_chaincode.records import Contest, Names, Phase, Verdict

WHOLE = 2520 * 2520
"""A ballot's first place, in points, and a seat, in credit.

It is divisible by every ballot length and every number of votes, so equal scores stay equal.
"""
MOST_POINTS = WHOLE // 3
"""With credit, a place higher than a third of the way up a ballot earns no more."""
MOST_DEBT = 3 * WHOLE
"""Fines stop here, so that a miner that mends its ways is soon back."""


class Standing(NamedTuple):
    """What the ballots make of one candidate."""

    name: str
    points: int
    ballots: int
    """How many ballots it is on."""
    below: int
    """On how many of them it is below the line."""
    credit: int = 0
    """With this step's share, and before a seat is paid for."""
    in_debt: bool = False
    """It sits this step out, to pay off a fine where there is a seat for everybody."""

    @property
    def is_out(self) -> bool:
        """No judge can put a candidate out alone, nor can a bloc of less than three quarters."""
        return self.below >= 2 and 4 * self.below >= 3 * self.ballots


def tally(contest: Contest, void: Collection[str] = ()) -> list[str]:
    """The candidates that may take a seat, best first."""
    return [s.name for s in calculate_standings(contest, void) if not (s.is_out or s.in_debt)]


def read_standings(contest: Contest) -> list[Standing]:
    """Those that decided a contest, or will. There are none until the vote is over."""
    if Phase.AGGREGATE not in contest.began:
        return []
    return calculate_standings(contest, contest.verdict.void_ballots if contest.verdict else ())


def split_ballot(contest: Contest, judge: str) -> tuple[Names, Names]:
    """A judge's candidates above its line and below it, best first."""
    ballot = contest.ballots.get(judge, ())
    line = len(ballot) - contest.lines.get(judge, 0)
    return ballot[:line], ballot[line:]


def calculate_standings(contest: Contest, void: Collection[str] = ()) -> list[Standing]:
    """Every standing candidate, best first: by credit, then by points, then by the tie order."""
    standings = _count_points(contest, void)
    if contest.terms.credit:
        assert contest.base
        held = contest.base.credit
        shares = share_out(contest.seats, {s.name: s.points for s in standings if not s.is_out})
        standings = [
            s._replace(credit=held.get(s.name, 0) + shares.get(s.name, 0)) for s in standings
        ]
        # Or a fine would cost nothing there. If all are in debt, all play on.
        if len(standings) <= contest.seats and any(s.credit > 0 for s in standings if not s.is_out):
            standings = [s._replace(in_debt=s.credit <= 0 and not s.is_out) for s in standings]
    return sorted(standings, key=lambda s: (s.is_out, -s.credit, -s.points))


def share_out(seats: int, points: Mapping[str, int]) -> dict[str, int]:
    """The seats as credit, in proportion to points. Nobody gets more than the one it can take."""
    left, total = seats * WHOLE, sum(points.values())
    shares = {}
    for place, name in enumerate(sorted(points, key=lambda name: -points[name])):
        due = left * points[name] // total if total else left // (len(points) - place)
        shares[name] = min(due, WHOLE)
        if due >= WHOLE or not total:
            left, total = left - shares[name], total - points[name]
    return shares


def calculate_credit(contest: Contest, verdict: Verdict) -> dict[str, int]:
    """The credit that a lineage takes to its next step.

    Winners spend a seat, and a candidate that is out or disqualified gets no share. Where seats are
    scarce, it is fined an average share, and the others are centred on 0, as a newcomer is.
    """
    assert contest.base
    held = contest.base.credit
    if not contest.terms.credit:
        return held
    standings = calculate_standings(contest, verdict.void_ballots)
    earned = {
        s.name: s.credit - WHOLE * (s.name in verdict.winners)
        for s in standings
        if not s.is_out and s.name not in verdict.disqualified
    }
    if len(standings) > contest.seats:
        mean = sum(earned.values()) // len(earned)
        earned = {name: amount - mean for name, amount in earned.items()}
        average = contest.seats * WHOLE // len(standings)
        fines = {s.name: average for s in standings if s.name not in earned}
    else:
        fines = {s.name: _fine_for_marks(s, len(standings)) for s in standings}
    credit = held | earned
    return credit | {n: max(credit.get(n, 0) - fine, -MOST_DEBT) for n, fine in fines.items()}


def _fine_for_marks(standing: Standing, candidates: int) -> int:
    """Up to two seats, for the marks beyond those that a dishonest minority could make.

    Where all have a seat, points cost nothing, and so few judges are seldom all of one mind.
    """
    minority = max(1, (candidates - 1) // 2)
    return 2 * WHOLE * max(0, standing.below - minority) // max(1, standing.ballots - minority)


def _count_points(contest: Contest, void: Collection[str]) -> list[Standing]:
    """Borda's points, as a mean over a candidate's ballots, so withholding a ballot is no gain.

    With credit, points stop early, so that a judge can do little for its friends by putting them
    first. They punish the worst, and do not pick the best.
    """
    most = MOST_POINTS if contest.terms.credit else WHOLE
    points: Counter[str] = Counter()
    ballots: Counter[str] = Counter()
    below: Counter[str] = Counter()
    for judge, ballot in contest.ballots.items():
        if judge not in void and len(ballot) > 1:
            for place, name in enumerate(reversed(ballot)):
                points[name] += min(most, place * (WHOLE // (len(ballot) - 1)))
                ballots[name] += 1
                below[name] += place < contest.lines.get(judge, 0)
    left = (name for name in tie_order(contest) if name not in contest.removed)
    return [
        Standing(n, points[n] // ballots[n] if ballots[n] else most // 2, ballots[n], below[n])
        for n in left
        if is_standing(contest, n)
    ]
