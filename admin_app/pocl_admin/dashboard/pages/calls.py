"""Transactions, and the calls in them."""

from flask import request

from pocl_admin.dashboard.context import DashboardContext, patience
from pocl_admin.dashboard.page import Page, ledger_tabs
from pocl_admin.dashboard.pages.governance import describe_change
from pocl_admin.dashboard.site import ROWS
from pocl_admin.dashboard.transactions import MAX_LISTED, TransactionSummary
from pocl_admin.report import cells
from pocl_admin.report.cells import Cell, Value
from pocl_admin.report.parts import Facts, Row, Table
from pocl_chaincode import calls as c
from pocl_chaincode.records import Outcome
from pocl_chaincode.tables import HEAD, OUTCOME, ROUND
from pocl_chaincode.words import show_money
from pocl_ledger.accounts import find_transfer, read_places
from pocl_ledger.errors import NotFound
from pocl_ledger.ledger import Ledger


def latest(context: DashboardContext) -> Page:
    table, loading = _list(context, "Latest transactions", context.transactions.latest(patience()))
    return Page("Ledger", "Ledger", [table], tabs=ledger_tabs("calls"), loading=loading)


def of_block(context: DashboardContext, number: int) -> Page:
    if not 0 < number <= context.ledger.need(HEAD).block:
        raise NotFound(f"There is no block {number}")
    title = "Transactions from this round's opening to the next"
    table, loading = _list(context, title, context.transactions.of_block(number, patience()))
    above = [cells.link("Ledger", "blocks"), cells.link(f"block {number}", "block", number=number)]
    return Page("Ledger", f"Calls of block {number:,}", [table], above, loading=loading)


def _list(
    context: DashboardContext, title: str, found: list[TransactionSummary] | None
) -> tuple[Table, str]:
    def row(entry: TransactionSummary) -> Row:
        return [
            cells.link(entry.checkpoint, "transaction", after=entry.after),
            ", ".join(f"{count:,} {kind}" for kind, count in entry.kinds.items()),
            cells.several([*map(cells.member, entry.senders[:5]), *["…"] * len(entry.senders[5:])]),
            cells.badge(f"{entry.refused:,}", "bad") if entry.refused else None,
        ]

    table = Table.of(
        "transactions",
        title,
        ["transaction", "calls", "from", "not accepted"],
        found or (),
        row,
        empty="They show here in a moment." if found is None else "There is none.",
        note=f"A list holds {MAX_LISTED:,} at most." if len(found or ()) == MAX_LISTED else "",
    )
    progress = f"Reading the ledger's calls: at block {context.transactions.rounds_read:,}."
    return table, progress if found is None else ""


def transaction(context: DashboardContext) -> Page:
    entry = next(context.ledger.walk(request.args.get("after", "")), None)
    if entry is None:
        raise NotFound("There is no such transaction")

    def row(pair: tuple[bytes, Outcome]) -> Row:
        signed, outcome = pair
        return [
            cells.short(outcome.id, "call", id=outcome.id),
            cells.member(outcome.sender) if outcome.sender else None,
            outcome.kind,
            _status(outcome),
            _describe(c.read_call(signed).body) if outcome.accepted else outcome.note,
        ]

    pairs = zip(entry.batch.calls, entry.outcomes, strict=True)
    table = Table.of("calls", "Calls", ["call", "from", "kind", "outcome", "detail"], pairs, row)
    above: list[Value] = [
        cells.link("Calls", "calls"),
        f"relayed by {entry.batch.relay}",
        cells.moment(entry.batch.time),
    ]
    return Page("Ledger", f"Transaction {entry.checkpoint}", [table], above, live=False)


def call(context: DashboardContext, id: str) -> Page:
    outcome = context.ledger.get(OUTCOME, id)
    if outcome is None:
        raise NotFound(f"The ledger has neither accepted nor refused a call {id[:64]}")
    facts: dict[str, Value] = {
        "Id": cells.code(id),
        "Kind": outcome.kind,
        "From": cells.member(outcome.sender),
        "Outcome": _status(outcome),
    }
    if outcome.kind == "transfer" and outcome.accepted:
        payment, block = find_transfer(context.ledger, outcome)
        facts |= {
            "To": cells.member(payment.to),
            "Amount": cells.exact_money(payment.amount),
            "Place in the pool": cells.code(outcome.made),
            "Block": _point_at(context.ledger, block, outcome.made)
            if block
            else cells.link("none yet: it waits in the pool", "pool"),
        }
    else:
        facts["Note" if outcome.accepted else "Reason"] = outcome.note or None
    above = [cells.link("Calls", "calls")]
    return Page("Ledger", f"Call {id[:10]}", [Facts("call", "Call", facts)], above)


def _point_at(ledger: Ledger, block: int, place: str) -> Cell:
    """A link to the page of a block's transfers that has this one."""
    row, _, index = place.rpartition("/")
    position = read_places(ledger, ledger.need(ROUND, block)).index((row, int(index)))
    keys = {"transfers": position // ROWS + 1, "place": place, "_anchor": "transfers"}
    return cells.link(f"block {block}", "block", number=block, **keys)


def _status(outcome: Outcome) -> Cell:
    return cells.badge(outcome.status, "good" if outcome.accepted else "bad")


def _describe(body: c.Body) -> Value:
    match body:
        case c.Transfer():
            return f"{show_money(body.amount)} to {body.to}"
        case c.ContestCall():
            return cells.link(
                f"contest {body.contest[:10]}", "contest", number=body.block, id=body.contest
            )
        case c.StartRound():
            return cells.link(f"block {body.block}", "block", number=body.block)
        case c.SubmitTask():
            return cells.task(body.task.name)
        case c.CancelTask() | c.ResumeTask():
            return cells.task(body.name)
        case c.Support():
            return f"{'for' if body.agree else 'against'}: {describe_change(body.change)}"
        case c.AddRule():
            return f"{body.rule.type}, {body.rule.depth}, from round {body.rule.from_round}"
    return None
