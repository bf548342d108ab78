"""Making and revoking rules. A rule takes hold when the next round opens."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from pocl_chaincode.calls import AddRule, RevokeRule
from pocl_chaincode.encoding import digest, encode
from pocl_chaincode.records import Exclusions, Member, Rule, StandingRule
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import DIRECTORY, EXCLUSIONS, HEAD, MEMBER, NETWORK, PROGRESS, RULES
from pocl_chaincode.tracks import resolve, turning_points
from pocl_chaincode.words import Why

MAX_RULES = 1_000
MAX_RULE_BYTES = 1 << 20
"""Both are for each miner."""

TRACK_SHARE = 4
"""One miner's rules may make only this part of `max_tracks`, so that they leave others room."""


def read_miners(state: State) -> tuple[dict[str, Member], list[StandingRule]]:
    """Every miner that was ever admitted, and all their rules."""
    names = state.need(DIRECTORY).miners
    state.prefetch(table.key(name) for name in names for table in (MEMBER, RULES))
    rules = [rule for own in state.get_many(RULES, names).values() for rule in own]
    return state.get_many(MEMBER, names), rules


def add_rule(state: State, sender: Member, call: AddRule) -> str:
    """Record an exclusion, and answer with its id."""
    miners, rules = read_miners(state)
    rule = replace(call.rule, targets=tuple(dict.fromkeys(call.rule.targets)))
    check_rule(rule, miners)
    queue = state.need(HEAD).queue
    if rule.task is None and (rule.from_round > 1 or rule.until_round is not None):
        if not queue:
            raise Refused(Why.RULE_WITHOUT_TASK)
        rule = replace(rule, task=queue[0])
    if rule.task is not None and not _is_unfinished(state, rule.task):
        raise Refused(Why.NOT_QUEUED, task=rule.task)

    task = rule.task or (queue[0] if queue else None)
    next_round = state.need(PROGRESS, task).round + 1 if task else 1
    if rule.until_round is not None and rule.until_round < next_round:
        raise Refused(Why.RULE_OVER, until=rule.until_round)
    standing = StandingRule(digest(sender.name, rule)[:12], sender.name, rule, task, next_round)
    own = state.get(RULES, sender.name) or ()
    if any(other.id == standing.id for other in own):
        raise Refused(Why.RULE_EXISTS, name=sender.name, rule=standing.id)
    if len(own) >= MAX_RULES:
        raise Refused(Why.TOO_MANY_RULES, most=MAX_RULES)
    if len(encode((*own, standing))) > MAX_RULE_BYTES:
        raise Refused(Why.RULES_TOO_LARGE, most=MAX_RULE_BYTES)
    _check_deep_rules(state, own, standing)
    _check_tracks(state, miners, rules, standing)
    state.put(RULES, sender.name, (*own, standing))
    return standing.id


def revoke_rule(state: State, sender: Member, call: RevokeRule) -> None:
    """End one of the sender's own rules. No cap stands in the way."""
    own = state.get(RULES, sender.name) or ()
    kept = tuple(standing for standing in own if standing.id != call.id)
    if len(kept) == len(own):
        raise Refused(Why.NO_RULE, name=sender.name, rule=call.id)
    state.put(RULES, sender.name, kept)


def check_rule(rule: Rule, miners: Mapping[str, Member]) -> None:
    """Refuse a rule that is not understood, since skipping it would leak."""
    if rule.targets and rule.attributes:
        raise Refused(Why.MIXED_TARGETS)
    if rule.type == "full" and (rule.targets or rule.attributes):
        raise Refused(Why.FULL_WITH_TARGET)
    if rule.type not in ("full", "partial") and not (rule.targets or rule.attributes):
        raise Refused(Why.NO_TARGET, type=rule.type)
    if (rule.type == "partial") != (rule.segment is not None):
        raise Refused(Why.WRONG_SEGMENT)
    if rule.until_round is not None and rule.until_round < rule.from_round:
        raise Refused(Why.RULE_BACKWARDS, until=rule.until_round, start=rule.from_round)
    for target in rule.targets:
        if target not in miners:
            raise Refused(Why.NO_MINER, name=target)
    for attribute in rule.attributes:
        known = {key.casefold() for miner in miners.values() for key in miner.attributes}
        if attribute.casefold() not in known:
            raise Refused(Why.NO_ATTRIBUTE, attribute=attribute, attributes=tuple(sorted(known)))


def _is_unfinished(state: State, task: str) -> bool:
    progress = state.get(PROGRESS, task)
    return progress is not None and progress.status not in ("finished", "cancelled")


def _check_deep_rules(state: State, own: Sequence[StandingRule], new: StandingRule) -> None:
    """Only those count that can still cause a replay."""
    most = state.need(NETWORK).settings.max_deep_rules
    deep = (other.rule for other in own if other.rule.depth == "deep")
    if new.rule.depth == "deep" and sum(not _is_spent(state, rule) for rule in deep) >= most:
        raise Refused(Why.TOO_MANY_DEEP_RULES, most=most)


def _is_spent(state: State, rule: Rule) -> bool:
    if rule.task is None:
        return False
    played = state.need(PROGRESS, rule.task).round
    return not _is_unfinished(state, rule.task) or (rule.until_round or played + 1) <= played


def _check_tracks(
    state: State, miners: Mapping[str, Member], rules: Sequence[StandingRule], new: StandingRule
) -> None:
    """Refuse a rule that adds a track past the cap in any round to come."""
    most = state.need(NETWORK).settings.max_tracks
    if len(miners) <= most:
        return
    task, own = new.made_in or "", [rule for rule in rules if rule.miner == new.miner]
    for why, cap, others, before in (
        (Why.TOO_MANY_TRACKS, most, rules, state.get(EXCLUSIONS, task) or Exclusions()),
        (Why.TOO_MANY_OWN_TRACKS, max(2, most // TRACK_SHARE), own, Exclusions()),
    ):
        turns = {new.made_before, *turning_points([*others, new])}
        last = new.rule.until_round or max(turns)
        rounds = sorted(turn for turn in turns if new.made_before <= turn <= last)
        without = _count_tracks(miners, others, task, rounds, before)
        counts = _count_tracks(miners, [*others, new], task, rounds, before)
        for round, tracks, earlier in zip(rounds, counts, without, strict=True):
            if tracks > max(cap, earlier):
                raise Refused(why, tracks=tracks, round=round, most=cap)


def _count_tracks(
    miners: Mapping[str, Member],
    rules: Sequence[StandingRule],
    task: str,
    rounds: Sequence[int],
    before: Exclusions,
) -> Iterator[int]:
    for round in rounds:
        resolution = resolve(miners, rules, task, round, round, before)
        before = resolution.exclusions
        yield len(resolution.groups)
