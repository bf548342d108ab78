"""Questions about models: whose is which, and whose influence is in it."""

from bisect import bisect_right
from collections.abc import Sequence

from pocl_chaincode.encoding import Record
from pocl_chaincode.records import Link, Round, Track
from pocl_chaincode.tables import HEAD, LINK, MAKER, PROGRESS, ROUND
from pocl_ledger.errors import NotFound
from pocl_ledger.ledger import Ledger

MIN_PREFIX = 6


class Influence(Record, frozen=True):
    """One miner's part in a lineage, while it withheld the same segments.

    To propose is to influence: a miner's norms and ballots help to decide who wins.
    """

    miner: str
    withheld: tuple[str, ...]
    steps: tuple[int, ...]
    wins: tuple[int, ...]
    """The steps at which its weights were averaged in."""


def find_model(ledger: Ledger, prefix: str) -> dict[str, tuple[str, ...]]:
    """The models whose hashes start so, each with the contests that produced it."""
    return ledger.rows(MAKER, prefix) if len(prefix) >= MIN_PREFIX else {}


def read_lineage(ledger: Ledger, contest: str) -> list[Link]:
    """A finished contest and its ancestors, from the task's first weights on."""
    values = ledger.read(prefixes=[LINK.key()])
    lineage: list[Link] = []
    while not lineage or lineage[-1].step:
        link = LINK.pick(values, lineage[-1].parent if lineage else contest)
        if link is None:
            raise NotFound(f"no finished contest has the id {contest}")
        lineage.append(link)
    return lineage[::-1]


def calculate_influence(lineage: Sequence[Link]) -> list[Influence]:
    parts: dict[tuple[str, tuple[str, ...]], list[Link]] = {}
    for link in lineage:
        for miner, withheld in link.roster.items():
            if miner not in link.absent:
                parts.setdefault((miner, withheld), []).append(link)
    return [
        Influence(
            miner,
            withheld,
            tuple(link.step for link in links),
            tuple(link.step for link in links if miner in link.winners),
        )
        for (miner, withheld), links in sorted(parts.items())
    ]


def read_latest_round(ledger: Ledger, task: str | None = None) -> Round:
    """A task's latest round, or the ledger's. It may still be open."""
    block = ledger.need(PROGRESS, task).block if task else ledger.need(HEAD).block
    if not block:
        raise NotFound("no round has been played yet")
    return ledger.need(ROUND, block)


def find_primary(round: Round, miner: str) -> Track:
    for track in round.tracks:
        if miner in track.primaries:
            return track
    if miner in round.withdrawn:
        raise NotFound(f"{miner} has withdrawn from round {round.number}, so it has no model")
    raise NotFound(f"round {round.number} has no miner {miner}; try {', '.join(round.miners[:20])}")


def find_block(ledger: Ledger, task: str, number: int) -> int:
    """The block of a task's round. Of several tries at one, the last."""
    blocks = ledger.need(PROGRESS, task).blocks
    place = bisect_right(blocks, number, key=lambda block: ledger.need(ROUND, block).number)
    if not place or (found := ledger.need(ROUND, blocks[place - 1]).number) != number:
        raise NotFound(f"task {task} has had {found if place else 0} rounds, not {number}")
    return blocks[place - 1]
