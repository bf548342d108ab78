"""The rules that a contest is played by, as one table.

Each contest records the name of its row, and is audited by that row for ever. So a released row
never changes: other rules get a row of their own.
"""

from typing import Literal

from pocl_chaincode.encoding import Record

Protocol = Literal["pocl", "paper"]
"""What governors choose."""
Row = Literal["pocl-2", "pocl", "paper"]


class Terms(Record, frozen=True):
    clip: bool
    """Each tensor's update is shortened to the median of the proposals' norms."""
    most_dilution: int
    """A candidate is judged on one part in K of its update, and on at least one in this many.

    In a part below a fifth, candidates differ by little more than two machines' rounding.
    """
    second_run: bool
    """The aggregators repeat a candidate's predictions."""
    ties: Literal["lot", "arrival"]
    """What orders equal Borda counts: the lot, or who predicted first."""
    cap: bool
    """A seat is paid for no more than the round's median contribution."""
    local_prior: bool = False
    """Each site adds its own classes' frequencies, if the task's schema has a prior."""
    only_new: bool = False
    """An update is judged without its part along the lineage's last step."""
    credit: bool = False
    """Ballots have a line, points stop a third of the way up, and they carry over as credit."""
    method: str = "fedavg"
    """How the winners are combined, unless the task names a method."""


TERMS: dict[Row, Terms] = {
    "pocl-2": Terms(
        clip=True,
        most_dilution=5,
        second_run=True,
        ties="lot",
        cap=True,
        local_prior=True,
        only_new=True,
        credit=True,
        method="nesterov",
    ),
    "pocl": Terms(clip=True, most_dilution=5, second_run=True, ties="lot", cap=True),
    "paper": Terms(clip=False, most_dilution=1, second_run=False, ties="arrival", cap=False),
}


def choose_row(protocol: Protocol, format: int) -> Row:
    """A task that was submitted under format 1 finishes under that format's rules."""
    return "pocl-2" if protocol == "pocl" and format > 1 else protocol
