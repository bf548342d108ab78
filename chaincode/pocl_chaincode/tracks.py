"""From rules to tracks: Algorithm 1 of the tracks paper, with reuse."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pocl_chaincode.records import Member, Roster, Rule, StandingRule

Bar = tuple[str, str, int]
"""A miner, its withheld segment ("" for all of its data), and the first step that is barred."""


@dataclass(frozen=True)
class Resolution:
    """The miners, grouped by what their models must not contain.

    A group names only whom it leaves out, so resolving costs no more than the rules themselves.
    """

    active: tuple[str, ...]
    withdrawn: tuple[str, ...]
    common: frozenset[Bar]
    """Bars that hold for every group."""
    groups: dict[frozenset[Bar], list[str]]


def resolve(
    miners: Mapping[str, Member], rules: Iterable[StandingRule], task: str, step: int, round: int
) -> Resolution:
    """Group the miners under the rules in force.

    `step` is the round's number too, except in a round that a task adds to replay void contests.
    """
    withdrawn: set[str] = set()
    common: set[Bar] = set()
    bars: defaultdict[str, list[Bar]] = defaultdict(list)
    for standing in rules:
        owner, rule = standing.miner, standing.rule
        earliest = standing.made_before if standing.made_in == task else 1
        if (
            rule.from_round > step
            or earliest > round
            or (rule.until_round is not None and rule.until_round < step)
            or (rule.task is not None and rule.task != task)
        ):
            continue
        # A shallow rule cannot reach back before it was made: only a deep one replays.
        since = 1 if rule.depth == "deep" else max(rule.from_round, earliest)
        targets = find_targets(owner, rule, miners) if rule.attributes else rule.targets
        if rule.type == "full":
            withdrawn.add(owner)
            common.add((owner, "", since))
            continue
        if rule.type in ("inbound", "bidirectional"):
            for target in targets:
                bars[owner].append((target, "", since))
        if rule.type != "inbound":
            bar = (owner, rule.segment or "", since)
            for target in targets:
                bars[target].append(bar)
            if not (rule.targets or rule.attributes):
                common.add(bar)

    enrolled = sorted(name for name, miner in miners.items() if not miner.removed)
    active = tuple(name for name in enrolled if name not in withdrawn)
    groups: defaultdict[frozenset[Bar], list[str]] = defaultdict(list)
    for name in active:
        groups[frozenset(bars[name])].append(name)
    return Resolution(
        active, tuple(name for name in enrolled if name in withdrawn), frozenset(common), groups
    )


def find_targets(owner: str, rule: Rule, miners: Mapping[str, Member]) -> Sequence[str]:
    """The other miners that have all of a rule's attributes, in any letter case."""
    wanted = _folded(rule.attributes)
    return [
        name
        for name, miner in miners.items()
        if name != owner and wanted <= _folded(miner.attributes)
    ]


def _folded(attributes: Mapping[str, str]) -> set[tuple[str, str]]:
    return {(key.casefold(), value.casefold()) for key, value in attributes.items()}


def calculate_roster(miners: Iterable[str], bars: Iterable[Bar], step: int) -> Roster:
    """What is left of some miners under the bars that have begun by a step."""
    roster: Roster = dict.fromkeys(miners, ())
    for miner, segment, since in sorted(bars):
        if since <= step and miner in roster:
            if not segment:
                del roster[miner]
            elif segment not in roster[miner]:
                roster[miner] += (segment,)
    return roster


def is_within(inner: Roster, outer: Roster) -> bool:
    """Whether one roster uses no data that another does not."""
    return all(
        miner in outer and set(outer[miner]) <= set(withheld) for miner, withheld in inner.items()
    )


def turning_points(rules: Iterable[StandingRule]) -> set[int]:
    """The rounds in which some rule begins or has just ended."""
    points = set()
    for standing in rules:
        points.add(standing.rule.from_round)
        if standing.rule.until_round is not None:
            points.add(standing.rule.until_round + 1)
    return points
