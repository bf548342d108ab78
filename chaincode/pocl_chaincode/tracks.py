"""From rules to tracks: Algorithm 1 of the tracks paper, with reuse."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Bar, Exclusions, Member, Roster, Rule, StandingRule

_NONE = Exclusions()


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
    exclusions: Exclusions
    """What the next round must know of this one."""


def resolve(
    miners: Mapping[str, Member],
    rules: Iterable[StandingRule],
    task: str,
    step: int,
    round: int,
    before: Exclusions = _NONE,
) -> Resolution:
    """Group the miners under the rules in force.

    `step` is the round's number too, except in a round that a task adds at its end. `before` is of
    the task's last round: what was barred then and is barred now has been barred all along, by
    whichever rules, so a rule that takes over from another leaves no gap.
    """
    began: dict[str, int] = {}
    demands: dict[str, StandingRule] = {}
    for standing in rules:
        rule = standing.rule
        if rule.from_round <= step <= (rule.until_round or step) and rule.task in (None, task):
            demand = digest(standing.miner, rule.type, rule.targets, rule.attributes, rule.segment)
            # A shallow rule cannot reach back: only a deep one replays.
            since = 1 if rule.depth == "deep" else before.began.get(demand, round)
            began[demand] = min(since, began.get(demand, since))
            demands[demand] = standing

    withdrawn: set[str] = set()
    common: set[Bar] = set()
    bars: defaultdict[str, list[Bar]] = defaultdict(list)
    for demand, standing in demands.items():
        owner, rule, since = standing.miner, standing.rule, began[demand]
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

    shared = _carry_over(common, before.common, ())
    former = {name: place for place, (_, names) in enumerate(before.groups) for name in names}
    cohorts: defaultdict[tuple[frozenset[Bar], int | None], list[str]] = defaultdict(list)
    for name in sorted(miners):
        cohorts[frozenset(bars[name]), former.get(name)].append(name)
    holders: defaultdict[frozenset[Bar], list[str]] = defaultdict(list)
    for (own, place), names in cohorts.items():
        earlier = before.common + (() if place is None else before.groups[place][0])
        holders[_carry_over(own, earlier, shared) - shared] += names

    enrolled = sorted(name for name, miner in miners.items() if not miner.removed)
    active = {name: None for name in enrolled if name not in withdrawn}
    groups = {own: sorted(active.keys() & names) for own, names in holders.items()}
    kept = sorted(
        (tuple(sorted(own)), tuple(sorted(names))) for own, names in holders.items() if own
    )
    return Resolution(
        tuple(active),
        tuple(name for name in enrolled if name in withdrawn),
        shared,
        {own: names for own, names in groups.items() if names},
        Exclusions(began, tuple(sorted(shared)), tuple(kept)),
    )


def _carry_over(
    bars: Collection[Bar], earlier: Iterable[Bar], common: Iterable[Bar]
) -> frozenset[Bar]:
    """Some bars, with as much of the earlier ones as they or the common ones still cover."""
    barred: defaultdict[str, set[str]] = defaultdict(set)
    for miner, segment, _ in (*bars, *common):
        barred[miner].add(segment)
    carried = list(bars)
    for miner, segment, since in earlier:
        if barred[miner] & {"", segment}:
            carried.append((miner, segment, since))
        elif not segment:
            carried += ((miner, part, since) for part in barred[miner])
    first = {(miner, segment): since for miner, segment, since in sorted(carried, reverse=True)}
    return frozenset((*data, since) for data, since in first.items())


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
