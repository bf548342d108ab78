"""The tracks paper's scenario files, read as its authors wrote them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from pocl.documents import Document, read_limited
from pocl_chaincode.encoding import Positive, Record
from pocl_chaincode.records import MAX_MINERS, Rule
from pocl_learning.errors import BadInput

_IGNORED = ("name", "description", "validation_rules", "expected_tracks")


class _Noted(Record, frozen=True, kw_only=True):
    """Free text for readers. Any other unknown key is refused, since it may be meant to act."""

    description: str | None = None
    comment: str | None = None
    note: str | None = None


class _Rounds(_Noted, frozen=True):
    start: Positive | None = None
    end: Positive | None = None


class _Disagreement(_Noted, frozen=True):
    type: Literal["full", "inbound", "outbound", "bidirectional"]
    target: int | str | None = None
    active_rounds: _Rounds | None = None


class _Scenario(_Noted, frozen=True):
    num_clients: Annotated[int, Meta(ge=1, le=MAX_MINERS)] = 6
    disagreements: dict[str, Any] = {}


@dataclass(frozen=True)
class PlacedRule:
    """A rule, and where its user wrote it."""

    miner: str
    rule: Rule
    document: Document
    place: str


def read_scenario(
    path: Path, depth: Literal["shallow", "deep"] = "shallow"
) -> tuple[list[str], list[PlacedRule]]:
    """The miners, named 0 to n-1, and their rules."""
    values = _parse(path)
    if isinstance(values, dict):
        values = {key: value for key, value in values.items() if not key.startswith(_IGNORED)}
    document = Document(str(path), path.parent, values)
    scenario = document.convert(_Scenario)
    miners = [str(number) for number in range(scenario.num_clients)]
    rules = []
    for owner, entries in scenario.disagreements.items():
        if not isinstance(entries, list):
            document.refuse(f"disagreements.{owner}", "expected a list of rules")
        for index, entry in enumerate(entries):
            place = f"disagreements.{owner}[{index}]"
            found = Document(f"{path}: {place}", path.parent, entry).convert(_Disagreement)
            rounds = found.active_rounds or _Rounds()
            rule = Rule(
                found.type,
                () if found.target is None else (_client(found.target),),
                from_round=rounds.start or 1,
                until_round=rounds.end,
                depth=depth,
            )
            rules.append(PlacedRule(_client(owner), rule, document, place))
    return miners, rules


def _client(name: int | str) -> str:
    return re.sub(r"^client_", "", str(name))


def _parse(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if key in values:
                raise BadInput(f"{path}: the key {key!r} is given twice: join the two")
            values[key] = value
        return values

    try:
        return json.loads(read_limited(path), object_pairs_hook=unique)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
