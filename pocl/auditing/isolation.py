"""Holding each miner's lineage against its rules.

This reads the rules for itself, apart from the contracts that made the lineages: a check that
shared their logic would share their mistakes.
"""

from collections.abc import Iterator, Mapping, Sequence

from pocl.auditing.findings import Fault, Findings
from pocl_chaincode.records import Link, Member, Round, StandingRule, Task
from pocl_chaincode.tracks import find_targets

Ban = tuple[str, str | None, int, str]
"""A miner, its segment or None, the first round in which it may not have run, and the rule."""


class IsolationCheck:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._clean: set[tuple[str, frozenset[Ban]]] = set()
        self._held: dict[str, dict[tuple[str, str, str | None], int]] = {}
        """For each task, since when each holder has had another's data barred without a break."""

    def find_bans(
        self, round: Round, task: Task, miners: Mapping[str, Member], rules: Sequence[StandingRule]
    ) -> dict[str, frozenset[Ban]]:
        """What each miner's model must be free of, under the rules of a round's opening."""
        before, step = self._held.get(task.name, {}), min(round.number, task.rounds)
        held = self._held[task.name] = {}
        bans: dict[str, set[Ban]] = {name: set() for name in round.miners}
        for standing in rules:
            rule = standing.rule
            in_force = rule.from_round <= step <= (rule.until_round or step)
            if in_force and rule.task in (None, task.name):
                first = 0 if rule.depth == "deep" else round.number
                for holder, barred in _pairs(standing, miners):
                    key = holder, barred, rule.segment
                    earlier = (before.get(each, first) for each in (key, (holder, barred, None)))
                    since = held[key] = min(held.get(key, first), first, *earlier)
                    if holder in bans:
                        bans[holder].add((barred, rule.segment, since, standing.id))
        return {name: frozenset(own) for name, own in bans.items()}

    def check(
        self, round: Round, bans: Mapping[str, frozenset[Ban]], links: Mapping[str, Link]
    ) -> None:
        for track in round.tracks:
            for primary in track.primaries:
                link, own = links[track.contest], bans[primary]
                if link.model.weights != track.model:
                    raise Fault(f"round {round.number}: the model of {primary} has no lineage")
                while link.step and (link.id, own) not in self._clean:
                    for miner, segment, since, rule in own:
                        used = miner in link.roster and segment not in link.roster[miner]
                        if used and link.round >= since:
                            raise Fault(
                                f"round {round.number}: step {link.step} of the model of {primary}"
                                f" used the data of {miner}, against rule {rule}"
                            )
                    self._clean.add((link.id, own))
                    link = links[link.parent]
                self._findings.count("lineages")


def _pairs(standing: StandingRule, miners: Mapping[str, Member]) -> Iterator[tuple[str, str]]:
    """Whose model must be free of whom."""
    owner, rule = standing.miner, standing.rule
    others = find_targets(owner, rule, miners) if rule.attributes else rule.targets or miners
    for other in others:
        if rule.type in ("inbound", "bidirectional"):
            yield owner, other
        if rule.type != "inbound":
            yield other, owner
