"""Finding anything by the start of its name or hash, or by a block's number."""

import re
from collections.abc import Iterator

from flask import request

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.page import Page
from pocl_admin.report import cells
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Row, Table
from pocl_chaincode.tables import GRANT, HEAD, LINK, MEMBER, OUTCOME, PROGRESS, ROUND
from pocl_ledger.ledger import Ledger
from pocl_ledger.lineages import MIN_PREFIX, find_model


def search(context: DashboardContext) -> Page:
    query = request.args.get("q", "").strip()[:100]
    rows: list[Row] = []
    if re.fullmatch(r"[\w.-]+", query, re.ASCII):
        rows += _by_name(context.ledger, query)
    if re.fullmatch(f"[0-9a-f]{{{MIN_PREFIX},}}", query.lower()):
        rows += _by_hash(context.ledger, query.lower())
    empty = (
        "Nothing found. Give a block's number, the start of a member's or a task's name, or the"
        f" first {MIN_PREFIX} or more characters of a call's, a model's or a contest's hash."
    )
    table = Table.of("found", "Found", ["kind", "name", "detail"], rows, list, empty=empty)
    return Page("", f"Search for “{query}”" if query else "Search", [table], live=False)


def _by_name(ledger: Ledger, query: str) -> Iterator[Row]:
    if query.isdigit() and len(query) < 11 and (round := ledger.get(ROUND, int(query))):
        yield ["block", cells.block(round.block), f"round {round.number:,} of {round.task}"]
    for name, progress in ledger.rows(PROGRESS, query).items():
        yield ["task", cells.task(name), progress.status]
    members = ledger.rows(MEMBER, query)
    for name in in_order(members):
        yield [members[name].role.value, cells.member(name), members[name].organisation]


def _by_hash(ledger: Ledger, prefix: str) -> Iterator[Row]:
    for id, outcome in ledger.rows(OUTCOME, prefix).items():
        detail = f"{outcome.kind} from {outcome.sender}, {outcome.status}"
        yield ["call", cells.short(id, "call", id=id), detail]
    models = find_model(ledger, prefix)
    for weights, contests in models.items():
        link = ledger.need(LINK, contests[0])
        yield ["model", cells.model(weights), f"step {link.step:,} of {link.task}"]
    for id, link in ledger.rows(LINK, prefix).items():
        if link.step:
            found = cells.short(id, "contest", number=link.block, id=id)
            yield ["contest", found, f"step {link.step:,} of {link.task}"]
    for artifact, grant in ledger.rows(GRANT, prefix).items():
        if artifact not in models:
            yield ["artifact", cells.short(artifact), cells.members(grant.readers)]
    if latest := ledger.get(ROUND, ledger.need(HEAD).block):
        for track in latest.tracks:
            if track.id.startswith(prefix):
                yield ["track", cells.short(track.id, "tracks", task=latest.task), latest.task]
