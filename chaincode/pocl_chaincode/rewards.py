"""Clip bounds, and what a seat is paid."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import isqrt

from pocl_chaincode.ballots import is_judged
from pocl_chaincode.encoding import BILLION
from pocl_chaincode.records import Contest, Proposal, Track


def median(values: Iterable[int]) -> int:
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) // 2


def calculate_bounds(norms: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """For each tensor, the median of the proposals' norms. Any room above it would be padded."""
    return tuple(median(column) for column in zip(*norms, strict=True))


def calculate_cap(contests: Iterable[Contest], sizes: Sequence[int]) -> int:
    """The most that a seat is paid for: the round's median contribution, within its bounds.

    Each miner counts once, however many tracks it is in, so a clique cannot raise the cap from a
    track of its own. Nobody checks a stated contribution: a lie moves the median by one place at
    most, and so would a real update.
    """
    entries: defaultdict[str, list[Proposal]] = defaultdict(list)
    for contest in contests:
        for miner, proposal in contest.proposals.items():
            entries[miner].append(proposal)
    if not entries:
        return 0
    bounds = calculate_bounds(calculate_bounds(p.norms for p in own) for own in entries.values())
    most = (isqrt(bound * bound // size) + 1 for bound, size in zip(bounds, sizes, strict=True))
    cap = -(-sum(most) // len(sizes))
    stated = [
        median(claims)
        for own in entries.values()
        if (claims := [p.contribution for p in own if p.contribution is not None])
    ]
    return min(cap, median(stated)) if 2 * len(stated) > len(entries) else cap


def calculate_rewards(
    contests: Sequence[Contest], tracks: Sequence[Track], sizes: Sequence[int], rate: int
) -> dict[str, int]:
    """Rate × contribution × the track's share of all primaries, for a round's last contests."""
    primaries: Counter[str] = Counter()
    for track in tracks:
        primaries[track.contest] += len(track.primaries)
    cap = calculate_cap(contests, sizes)
    rewards: Counter[str] = Counter()
    for contest in contests:
        if contest.verdict and is_judged(contest):
            verdict = contest.verdict
            for winner, contribution in zip(verdict.winners, verdict.contributions, strict=True):
                if contest.terms.cap:
                    contribution = min(contribution, cap)
                share = rate * contribution * primaries[contest.id]
                rewards[winner] += share // (BILLION * primaries.total())
    return dict(rewards)
