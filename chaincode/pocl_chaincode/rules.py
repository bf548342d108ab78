"""Making and revoking rules. A rule takes hold when the next round opens."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pocl_chaincode.calls import AddRule, RevokeRule
from pocl_chaincode.encoding import digest
from pocl_chaincode.records import Member, Rule, StandingRule
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import DIRECTORY, HEAD, MEMBER, NETWORK, PROGRESS, RULES
from pocl_chaincode.tracks import resolve, turning_points

MAX_RULES = 1_000
"""For each miner."""


def read_miners(state: State) -> tuple[dict[str, Member], list[StandingRule]]:
    """Every miner that was ever admitted, and all their rules."""
    names = state.need(DIRECTORY).miners
    state.prefetch(table.key(name) for name in names for table in (MEMBER, RULES))
    rules = [rule for own in state.get_many(RULES, names).values() for rule in own]
    return state.get_many(MEMBER, names), rules


def add_rule(state: State, sender: Member, call: AddRule) -> str:
    """Record an exclusion, and answer with its id."""
    miners, rules = read_miners(state)
    rule = call.rule
    check_rule(rule, miners)
    queue = state.need(HEAD).queue
    if rule.task is None and (rule.from_round > 1 or rule.until_round is not None):
        if not queue:
            raise Refused("rounds count within a task, and none is queued: submit the task first")
        rule = replace(rule, task=queue[0])
    if rule.task is not None and rule.task not in queue:
        raise Refused(f"task {rule.task} is not in the queue")

    task = rule.task or (queue[0] if queue else None)
    next_round = state.need(PROGRESS, task).round + 1 if task else 1
    if rule.until_round is not None and rule.until_round < next_round:
        raise Refused(f"the rule ends in round {rule.until_round}, which has already begun")
    standing = StandingRule(digest(sender.name, rule)[:12], sender.name, rule, task, next_round)
    own = state.get(RULES, sender.name) or ()
    if any(other.id == standing.id for other in own):
        raise Refused(f"{sender.name} has already made this rule: it is {standing.id}")
    if len(own) >= MAX_RULES:
        raise Refused(f"a miner may have {MAX_RULES} rules: list several targets in one")
    _check_caps(state, miners, rules, standing)
    state.put(RULES, sender.name, (*own, standing))
    return standing.id


def revoke_rule(state: State, sender: Member, call: RevokeRule) -> None:
    """End one of the sender's own rules. No cap stands in the way."""
    own = state.get(RULES, sender.name) or ()
    kept = tuple(standing for standing in own if standing.id != call.id)
    if len(kept) == len(own):
        raise Refused(f"{sender.name} has no rule {call.id}")
    state.put(RULES, sender.name, kept)


def check_rule(rule: Rule, miners: Mapping[str, Member]) -> None:
    """Refuse a rule that is not understood, since skipping it would leak."""
    if rule.targets and rule.attributes:
        raise Refused("a rule targets either miners or attributes: make two rules")
    if rule.type == "full" and (rule.targets or rule.attributes):
        raise Refused("a full rule withdraws its miner from everyone, so it takes no target")
    if rule.type not in ("full", "partial") and not (rule.targets or rule.attributes):
        raise Refused(f"a rule of type {rule.type} needs a target")
    if (rule.type == "partial") != (rule.segment is not None):
        raise Refused("a partial rule names a segment, and no other type does")
    if rule.until_round is not None and rule.until_round < rule.from_round:
        raise Refused(
            f"the rule ends in round {rule.until_round}, before it starts in {rule.from_round}"
        )
    for target in rule.targets:
        if target not in miners:
            raise Refused(f"there is no miner {target}")
    for attribute in rule.attributes:
        known = {key.casefold() for miner in miners.values() for key in miner.attributes}
        if attribute.casefold() not in known:
            listed = ", ".join(sorted(known)) or "none"
            raise Refused(f"no miner has an attribute {attribute}; those in use are: {listed}")


def _check_caps(
    state: State, miners: Mapping[str, Member], rules: Sequence[StandingRule], new: StandingRule
) -> None:
    settings = state.need(NETWORK).settings
    task, rule = new.made_in or "", new.rule
    first = max(rule.from_round, new.made_before)
    if rule.depth == "deep":
        queue = state.need(HEAD).queue
        standing = sum(
            other.rule.depth == "deep"
            and other.rule.task in (None, *queue)
            and (other.rule.task != task or (other.rule.until_round or first) >= new.made_before)
            for other in rules
        )
        if standing >= settings.max_deep_rules:
            raise Refused(f"the governors allow {settings.max_deep_rules} deep rules at a time")
    if len(miners) <= settings.max_tracks:
        return
    for round in sorted({first, *turning_points(rules)}):
        if round >= first and (rule.until_round is None or round <= rule.until_round):
            after = len(resolve(miners, [*rules, new], task, round, round).groups)
            if after > settings.max_tracks and after > len(
                resolve(miners, rules, task, round, round).groups
            ):
                raise Refused(
                    f"the rule would make {after} tracks in round {round},"
                    f" and the governors allow {settings.max_tracks}"
                )
