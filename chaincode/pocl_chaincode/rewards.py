"""Clip bounds, and what a seat is paid."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import isqrt

from pocl_chaincode.ballots import is_judged
from pocl_chaincode.encoding import BILLION
from pocl_chaincode.records import Contest, Track


def median(values: Iterable[int]) -> int:
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) // 2


def calculate_bounds(norms: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """For each tensor, 1.5 × the median of the proposals' norms."""
    return tuple(min(median(column) * 3 // 2, 2**63 - 1) for column in zip(*norms, strict=True))


def calculate_cap(contests: Iterable[Contest], sizes: Sequence[int]) -> int:
    """The most that Eq. 1 can give within the bounds of all the round's miners.

    Each miner counts once, however many tracks it is in, so a clique cannot raise the cap from a
    track of its own.
    """
    declared: defaultdict[str, list[Sequence[int]]] = defaultdict(list)
    for contest in contests:
        for miner, proposal in contest.proposals.items():
            declared[miner].append(proposal.norms)
    if not declared:
        return 0
    bounds = calculate_bounds(
        [median(column) for column in zip(*own, strict=True)] for own in declared.values()
    )
    most = (isqrt(bound * bound // size) + 1 for bound, size in zip(bounds, sizes, strict=True))
    return -(-sum(most) // len(sizes))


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
                if contest.protocol != "paper":
                    contribution = min(contribution, cap)
                share = rate * contribution * primaries[contest.id]
                rewards[winner] += share // (BILLION * primaries.total())
    return dict(rewards)
