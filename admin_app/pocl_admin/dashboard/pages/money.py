"""Wallets, and the transfers that wait in the pool."""

import itertools
from collections.abc import Iterator

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.page import Page, ledger_tabs
from pocl_admin.report import cells
from pocl_admin.report.cells import Cell
from pocl_admin.report.parts import Row, Stats, Table
from pocl_chaincode.money import find_waiting
from pocl_chaincode.records import Lane, Payment, Pool
from pocl_chaincode.tables import CHUNK, LANE, PLACED, POOL, chunk_row
from pocl_ledger.accounts import read_balances, read_supply
from pocl_ledger.ledger import Ledger

TRANSFER_COLUMNS = ("place in the pool", "from", "to", "amount")

_CHUNKS_AT_ONCE = 16


def transfer_row(place: str, payment: Payment, is_sought: bool = False) -> Row:
    return [
        Cell("code", place, place, "sought" if is_sought else ""),
        cells.member(payment.sender),
        cells.member(payment.to),
        cells.exact_money(payment.amount),
    ]


def wallets(context: DashboardContext) -> Page:
    supply, balances = read_supply(context.ledger), read_balances(context.ledger)
    figures = {
        "Issued": cells.exact_money(supply.issued),
        "In wallets": cells.exact_money(supply.balances),
        "Reserved for the pool": cells.exact_money(supply.reserved),
    }
    most = max(balances.values(), default=0)
    table = Table.of(
        "wallets",
        "Wallets",
        ["wallet", "balance"],
        sorted(balances, key=lambda name: -balances[name]),
        lambda name: [cells.member(name), cells.exact_money(balances[name], most)],
        empty="No wallet has had money yet.",
    )
    return Page(
        "Ledger", "Ledger", [Stats("headline", figures), table], tabs=ledger_tabs("wallets")
    )


def pool(context: DashboardContext) -> Page:
    supply = read_supply(context.ledger)

    def read(start: int, stop: int) -> list[Row]:
        waiting = itertools.islice(_read_waiting(context.ledger), start, stop)
        return [transfer_row(place, payment) for place, payment in waiting]

    figures = {
        "Waiting": cells.count(supply.waiting),
        "Reserved for them": cells.exact_money(supply.reserved),
        "Settled in blocks": cells.count(supply.settled),
    }
    table = Table(
        "waiting",
        "Waiting transfers",
        TRANSFER_COLUMNS,
        supply.waiting,
        read,
        "The pool is empty.",
        "Each round shares them out among its miners, and the winners' go into its block.",
    )
    return Page("Ledger", "Ledger", [Stats("headline", figures), table], tabs=ledger_tabs("pool"))


def count_waiting(ledger: Ledger) -> int:
    """Unlike `read_supply`, this reads no wallet."""
    pool, lanes = _read_pool(ledger)
    return sum(lane.transfers for lane in lanes.values()) - sum(pool.settled.values())


def _read_pool(ledger: Ledger) -> tuple[Pool, dict[str, Lane]]:
    values = ledger.read([POOL.key()], [LANE.key()])
    return POOL.pick(values) or Pool(), LANE.rows(values)


def _read_waiting(ledger: Ledger) -> Iterator[tuple[str, Payment]]:
    pool, lanes = _read_pool(ledger)
    fresh = (
        chunk_row(name, number)
        for name, lane in lanes.items()
        for number in range(pool.taken.get(name, 0), lane.chunks)
    )
    rows = itertools.chain(pool.backlog, fresh)
    while some := list(itertools.islice(rows, _CHUNKS_AT_ONCE)):
        values = ledger.read([table.key(row) for row in some for table in (CHUNK, PLACED)])
        for row in some:
            payments = CHUNK.pick(values, row) or ()
            for index in find_waiting(len(payments), PLACED.pick(values, row) or ()):
                yield f"{row}/{index}", payments[index]
