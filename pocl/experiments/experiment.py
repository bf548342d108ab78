"""An experiment: a task, its miners and their rules, checked before anything runs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from pocl.documents import Document, suggest
from pocl.experiments.scenarios import PlacedRule, read_scenario
from pocl.tasks.preparing import TaskFile, TaskSection
from pocl_chaincode.encoding import Attributes, Name, Positive, Record
from pocl_chaincode.records import MAX_MINERS, Member, Role, Rule, Seconds
from pocl_chaincode.rules import check_rule
from pocl_chaincode.state import Refused
from pocl_chaincode.terms import Protocol
from pocl_chaincode.tracks import find_targets
from pocl_learning.data.segments import Segment
from pocl_service.configs import MinerData

Source = str | os.PathLike[str] | Mapping[str, Any]

RESERVED = "pocl."
"""The names of an experiment's governors, aggregator and wallets start with this."""


class ContestSection(TaskSection, frozen=True, kw_only=True):
    """The `task:` block, with what the governors of a network would decide."""

    winners: Annotated[int, Meta(ge=1, le=MAX_MINERS)] = 5
    protocol: Protocol = "pocl"
    reward_rate: Annotated[float, Meta(ge=0, le=1e9)] = 100.0
    deadline: Seconds = 1.0
    """How long a phase waits for a silent miner. One that is still working is never cut off."""


class MinerEntry(MinerData[str, Segment], frozen=True):
    name: Name
    share: Annotated[float, Meta(gt=0, le=1e6)] = 1.0
    attributes: Attributes = {}
    behaviour: str = "honest"
    joins: Positive = 1


class RuleEntry(Record, frozen=True):
    miner: Name
    type: Literal["full", "inbound", "outbound", "bidirectional", "partial"]
    target: Name | Annotated[tuple[Name, ...], Meta(min_length=1)] | Attributes | None = None
    segment: Name | None = None
    from_round: Positive = 1
    until_round: Positive | None = None
    depth: Literal["shallow", "deep"] = "shallow"


class ExperimentFile(TaskFile, frozen=True, kw_only=True):
    task: ContestSection = ContestSection()
    miners: Annotated[int, Meta(ge=1, le=MAX_MINERS)] | tuple[MinerEntry, ...] | None = None
    rules: tuple[RuleEntry, ...] | None = None
    scenario: str | None = None
    scenario_depth: Literal["shallow", "deep"] = "shallow"
    transfers: Annotated[int, Meta(ge=0, le=100_000)] = 20
    """How many transfers are sent before each round."""


@dataclass(frozen=True)
class Experiment:
    file: ExperimentFile
    document: Document
    miners: tuple[MinerEntry, ...]
    rules: tuple[tuple[str, Rule], ...]
    """Each with the miner that makes it."""


def read_experiment(source: Source, overrides: Iterable[str] = ()) -> Experiment:
    """From a YAML file, or from a mapping whose relative paths start at the working folder."""
    if isinstance(source, Mapping):
        document = Document("the experiment", Path.cwd(), _plain(source))
    else:
        document = Document.read(Path(source))
    document.override(overrides)
    return check_experiment(document)


def check_experiment(document: Document) -> Experiment:
    file = document.convert(ExperimentFile)
    rules = [
        PlacedRule(entry.miner, _read_rule(entry), document, f"rules[{index}]")
        for index, entry in enumerate(file.rules or ())
    ]
    miners = file.miners
    if isinstance(miners, int) and not file.scenario:
        miners = tuple(MinerEntry(f"m{number}") for number in range(1, miners + 1))
    if file.scenario:
        names, more = read_scenario(document.locate(file.scenario), file.scenario_depth)
        rules += more
        if miners is None or miners == len(names):
            miners = tuple(map(MinerEntry, names))
        elif isinstance(miners, int) or {miner.name for miner in miners} != set(names):
            document.refuse("miners", f"the scenario names the miners 0 to {names[-1]}: list those")
    if not miners or isinstance(miners, int):
        document.refuse("miners", "give a count, such as `miners: 10`, or a list of miners")
    _check_miners(miners, document)
    _check_rules(rules, miners)
    late = [(m.name, Rule("full", until_round=m.joins - 1)) for m in miners if m.joins > 1]
    return Experiment(file, document, miners, (*late, *((r.miner, r.rule) for r in rules)))


def refuse_experiment_keys(document: Document) -> None:
    """For a network's task file. Ignoring these keys would skip an experiment's rules."""
    values = document.values if isinstance(document.values, dict) else {}
    task = values["task"] if isinstance(values.get("task"), dict) else {}
    found = [
        *(key for key in values if _only_in(key, ExperimentFile, TaskFile)),
        *(f"task.{key}" for key in task if _only_in(key, ContestSection, TaskSection)),
    ]
    if found:
        document.refuse(
            found[0],
            f"take out `{'`, `'.join(found)}`, which only an experiment has. A network's are set"
            " with `pocl member`, `pocl rule` and `pocl settings`",
        )


def _only_in(key: str, wide: type[ExperimentFile | ContestSection], narrow: type) -> bool:
    return key in wide.__struct_fields__ and not hasattr(narrow, key)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read_rule(entry: RuleEntry) -> Rule:
    target = entry.target
    return Rule(
        entry.type,
        (target,) if isinstance(target, str) else target if isinstance(target, tuple) else (),
        target if isinstance(target, dict) else {},
        entry.segment,
        entry.from_round,
        entry.until_round,
        entry.depth,
    )


def _check_miners(miners: tuple[MinerEntry, ...], document: Document) -> None:
    seen = set()
    for index, miner in enumerate(miners):
        if miner.name in seen or miner.name.startswith(RESERVED):
            document.refuse(f"miners[{index}].name", f"{miner.name} is taken: choose another name")
        seen.add(miner.name)


def _check_rules(rules: list[PlacedRule], miners: tuple[MinerEntry, ...]) -> None:
    entries = {miner.name: miner for miner in miners}
    members = {m.name: Member(m.name, Role.MINER, "", attributes=m.attributes) for m in miners}
    for placed in rules:
        rule, refuse = placed.rule, placed.document.refuse
        for name in (placed.miner, *rule.targets):
            if name not in entries:
                refuse(placed.place, f"there is no miner {name}; {suggest(name, entries)}")
        try:
            check_rule(rule, members)
        except Refused as reason:
            refuse(placed.place, str(reason))
        if rule.attributes and not find_targets(placed.miner, rule, members):
            refuse(placed.place, f"no other miner has the attributes {rule.attributes}")
        segments = entries[placed.miner].segments
        if rule.segment and rule.segment not in segments:
            cure = suggest(rule.segment, segments) if segments else "define it under `segments`"
            refuse(placed.place, f"{placed.miner} has no segment {rule.segment}; {cure}")
