"""What an audit comes to."""

from dataclasses import dataclass, field


class Fault(Exception):
    """The first thing that is wrong, with its place."""


@dataclass
class Findings:
    fault: str | None = None
    checked: dict[str, int] = field(default_factory=dict)
    """How many batches, calls, rounds, models, lineages and artifacts were found right."""
    unchecked: list[str] = field(default_factory=list)
    """What the evidence cannot show."""

    @property
    def passed(self) -> bool:
        return self.fault is None

    def count(self, what: str, number: int = 1) -> None:
        self.checked[what] = self.checked.get(what, 0) + number


def expect(place: str, what: str, claimed: object, real: object) -> None:
    if claimed != real:
        claimed, real = (str(value)[:300] for value in (claimed, real))
        raise Fault(f"{place}: the {what} should be {real}, and the ledger has {claimed}")
