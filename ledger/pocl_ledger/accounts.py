"""Questions about money: balances, the supply, and where a transfer is."""

from collections.abc import Mapping

from pocl_chaincode.encoding import Record
from pocl_chaincode.money import find_places
from pocl_chaincode.records import Outcome, Payment, Round, Spending
from pocl_chaincode.tables import CHUNK, HEAD, INCOME, LANE, NETWORK, PLACED, POOL, SPENDING
from pocl_ledger.errors import LedgerError
from pocl_ledger.ledger import Ledger


class Supply(Record, frozen=True):
    """In millionths. Balances and reserves add up to what was issued."""

    issued: int
    balances: int
    reserved: int
    waiting: int
    """The number of transfers in the pool."""
    settled: int


def read_balances(ledger: Ledger, *names: str) -> dict[str, int]:
    """What wallets can spend, in millionths: those named, or all that ever had money."""
    tables = (INCOME, SPENDING)
    if names:
        values = ledger.read([table.key(name) for name in names for table in tables])
    else:
        values = ledger.read(prefixes=[table.key() for table in tables])
    return dict.fromkeys(names, 0) | _balances(values)


def read_supply(ledger: Ledger) -> Supply:
    keys = [NETWORK.key(), HEAD.key(), POOL.key()]
    return calculate_supply(ledger.read(keys, [INCOME.key(), SPENDING.key(), LANE.key()]))


def calculate_supply(values: Mapping[str, bytes]) -> Supply:
    network, head, pool = NETWORK.pick(values), HEAD.pick(values), POOL.pick(values)
    if not (network and head and pool):
        raise LedgerError("this ledger holds no network yet")
    lanes, settled = LANE.rows(values).values(), sum(pool.settled.values())
    return Supply(
        issued=network.founding_money + head.rewards + head.granted,
        balances=sum(_balances(values).values()),
        reserved=sum(lane.amount for lane in lanes) - pool.settled_amount,
        waiting=sum(lane.transfers for lane in lanes) - settled,
        settled=settled,
    )


def find_transfer(ledger: Ledger, outcome: Outcome) -> tuple[Payment, int | None]:
    """An accepted transfer, and its block unless it is still in the pool."""
    row, _, index = outcome.made.rpartition("/")
    placements = ledger.get(PLACED, row) or ()
    blocks = (entry.block for entry in placements if int(entry.mask, 16) >> int(index) & 1)
    return ledger.need(CHUNK, row)[int(index)], next(blocks, None)


def read_transfers(
    ledger: Ledger, round: Round, start: int = 0, limit: int | None = None
) -> dict[str, Payment]:
    """A page of a block's transfers, by their places in the pool."""
    places = read_places(ledger, round)[start:][:limit]
    chunks = ledger.get_many(CHUNK, {row for row, _ in places})
    return {f"{row}/{index}": chunks[row][index] for row, index in places}


def read_places(ledger: Ledger, round: Round) -> list[tuple[str, int]]:
    """Where a block's transfers lie in the pool, in the block's order: a chunk and an index."""
    placed = ledger.get_many(PLACED, round.chunks)
    return [
        (row, index)
        for row in round.chunks
        for entry in placed[row]
        if entry.block == round.block
        for index in find_places(int(entry.mask, 16))
    ]


def _balances(values: Mapping[str, bytes]) -> dict[str, int]:
    spending = SPENDING.rows(values)
    return {
        name: income - spending.get(name, Spending()).spent
        for name, income in INCOME.rows(values).items()
    }
