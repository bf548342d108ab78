"""Where each record lives. A key is a table's name and the row's, joined by a slash."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec

from pocl_chaincode import records as r

T = TypeVar("T")


class Table(Generic[T]):
    def __init__(self, name: str, kind: Any) -> None:
        self.name = name
        self._decoder = msgspec.json.Decoder(kind)

    def key(self, row: str | int = "") -> str:
        """Numbers are padded, so that keys sort as the numbers do."""
        return f"{self.name}/{row:010d}" if isinstance(row, int) else f"{self.name}/{row}"

    def decode(self, value: bytes) -> T:
        decoded: T = self._decoder.decode(value)
        return decoded

    def pick(self, values: Mapping[str, bytes], row: str | int = "") -> T | None:
        """This table's row among values that were read."""
        value = values.get(self.key(row))
        return None if value is None else self.decode(value)

    def rows(self, values: Mapping[str, bytes]) -> dict[str, T]:
        """All of this table's rows among values that were read, in the order of their keys."""
        prefix = self.key()
        return {
            key[len(prefix) :]: self.decode(values[key])
            for key in sorted(values)
            if key.startswith(prefix)
        }


# Tables with one row.
NETWORK = Table[r.Network]("network", r.Network)
DIRECTORY = Table[r.Directory]("directory", r.Directory)
HEAD = Table[r.Head]("head", r.Head)
POOL = Table[r.Pool]("pool", r.Pool)
FORMAT_1_MOTIONS = Table[dict[str, r.Motion]]("motions", dict[str, r.Motion])

# By format.
UPGRADE = Table[r.Upgrade]("upgrade", r.Upgrade)

# By a motion's id.
MOTION = Table[r.Motion]("motion", r.Motion)

# By a member's name.
MEMBER = Table[r.Member]("member", r.Member)
RULES = Table[tuple[r.StandingRule, ...]]("rules", tuple[r.StandingRule, ...])
INCOME = Table[int]("income", int)
SPENDING = Table[r.Spending]("spending", r.Spending)
APPLICATIONS = Table[int]("applications", int)
"""How many open motions would admit someone under the name."""

# By a task's name.
TASK = Table[r.Task]("task", r.Task)
PROGRESS = Table[r.Progress]("progress", r.Progress)
EXCLUSIONS = Table[r.Exclusions]("exclusions", r.Exclusions)
SHORTCUTS = Table[dict[str, str]]("shortcuts", dict[str, str])
"""Where each lineage of the latest round ends, by the hash of the terms that it follows from."""

# By block number, and by `contest_row`.
ROUND = Table[r.Round]("round", r.Round)
CONTEST = Table[r.Contest]("contest", r.Contest)

# By a finished contest's id.
LINK = Table[r.Link]("link", r.Link)
CHILDREN = Table[tuple[str, ...]]("children", tuple[str, ...])

# By the hash of an artifact, or of a call.
MAKER = Table[tuple[str, ...]]("maker", tuple[str, ...])
"""The finished contests that produced a model."""
GRANT = Table[r.Grant]("grant", r.Grant)
OUTCOME = Table[r.Outcome]("outcome", r.Outcome)

# By organisation, and by `chunk_row`.
LANE = Table[r.Lane]("lane", r.Lane)
CHUNK = Table[tuple[r.Payment, ...]]("chunk", tuple[r.Payment, ...])
PLACED = Table[tuple[r.Placement, ...]]("placed", tuple[r.Placement, ...])


def contest_row(block: int, contest: str = "") -> str:
    """Without an id, this is the prefix of all the round's contests."""
    return f"{block:010d}/{contest}"


def chunk_row(lane: str, number: int) -> str:
    return f"{lane}/{number}"
