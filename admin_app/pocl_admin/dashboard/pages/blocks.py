"""The ledger's blocks, one block, and one contest with its ballots."""

from flask import request

from pocl_admin.dashboard.context import DashboardContext
from pocl_admin.dashboard.page import Page, button_link, countdown, ledger_tabs
from pocl_admin.dashboard.pages.money import TRANSFER_COLUMNS, transfer_row
from pocl_admin.dashboard.pages.now import phase_badge
from pocl_admin.report import cells
from pocl_admin.report.cells import Value
from pocl_admin.report.history import find_incidents
from pocl_admin.report.names import in_order
from pocl_admin.report.parts import Facts, Part, Row, Stats, Table
from pocl_admin.report.timelines import track_cell
from pocl_admin.report.views import learning, miners, standings
from pocl_chaincode.records import Contest, Round
from pocl_chaincode.tables import CONTEST, HEAD, ROUND, contest_row
from pocl_chaincode.tally import read_standings, split_ballot
from pocl_chaincode.words import explain
from pocl_ledger.accounts import read_transfers
from pocl_ledger.errors import NotFound
from pocl_ledger.views import read_round
from pocl_service.wording import HOW_SEATS_ARE_WON


def blocks(context: DashboardContext) -> Page:
    last = context.ledger.need(HEAD).block

    def read(start: int, stop: int) -> list[Row]:
        rounds = context.ledger.get_many(ROUND, range(last, 0, -1)[start:stop])
        return [_block_row(round) for round in reversed(rounds.values())]

    columns = ["block", "task", "round", "transfers", "amount", "rewards", "winners", "settled"]
    table = Table("blocks", "Blocks", columns, last, read, "No round has been played yet.")
    return Page("Ledger", "Ledger", [table], tabs=ledger_tabs("blocks"))


def _block_row(round: Round) -> Row:
    return [
        cells.block(round.block),
        cells.task(round.task),
        cells.count(round.number),
        cells.count(round.transfers),
        cells.exact_money(round.amount),
        cells.money(sum(round.rewards.values())),
        cells.members(in_order(round.seats), 5),
        cells.badge("open", "busy") if round.settled is None else cells.moment(round.settled),
    ]


def block(context: DashboardContext, number: int) -> Page:
    view = read_round(context.ledger, number)
    if view is None:
        raise NotFound(f"There is no block {number}")
    round, sought = view.round, request.args.get("place")
    tracks = {track.id: track_cell(round, track) for track in round.tracks}

    def describe(contest: Contest) -> Row:
        return [
            cells.short(contest.id, "contest", number=number, id=contest.id),
            tracks.get(contest.track) or cells.code(contest.track[:6]),
            cells.count(contest.step),
            cells.several(
                [phase_badge(contest.phase), *[cells.badge("catch-up")] * contest.catch_up]
            ),
            cells.members(contest.verdict.winners) if contest.verdict else explain(contest.reason),
            cells.model(contest.result.weights) if contest.result else None,
        ]

    def read(start: int, stop: int) -> list[Row]:
        transfers = read_transfers(context.ledger, round, start, stop - start)
        return [transfer_row(place, paid, place == sought) for place, paid in transfers.items()]

    is_open = round.settled is None
    figures: dict[str, Value] = {
        "Transfers": round.transfers,
        "Amount": cells.exact_money(round.amount),
        "Rewards": cells.money(sum(round.rewards.values())),
        "Took": "still open" if is_open else cells.duration(learning.seconds(round)),
    }
    later = "The round is still open."
    parts: list[Part] = [
        Stats("headline", figures),
        Table.of(
            "contests",
            "Contests",
            ["contest", "track", "step", "phase", "winners", "model"],
            view.contests,
            describe,
            empty="No track had anything to play.",
            look="cards",
        ),
        Table.of(
            "rewards",
            "Rewards",
            ["miner", "seats", "reward"],
            sorted(round.seats, key=lambda name: -round.rewards.get(name, 0)),
            lambda name: [
                cells.member(name),
                cells.count(round.seats[name]),
                cells.exact_money(round.rewards.get(name, 0)),
            ],
            empty=later if is_open else "Nobody won a seat.",
            look="half",
        ),
        Table(
            "transfers",
            "Transfers",
            TRANSFER_COLUMNS,
            round.transfers,
            read,
            later if is_open else "This block has none.",
            look="half",
        ),
    ]
    neighbours = {"Previous": number - 1, "Next": number + 1}
    actions = [
        button_link("Calls", "block_calls", number=number),
        *(
            button_link(k, "block", number=n)
            for k, n in neighbours.items()
            if 0 < n <= view.head.block
        ),
    ]
    above: list[Value] = [
        cells.link("Ledger", "blocks"),
        cells.task(round.task),
        f"round {round.number:,}",
        cells.moment(round.settled or round.opened),
    ]
    return Page("Ledger", f"Block {number:,}", parts, above, actions=actions)


def contest(context: DashboardContext, number: int, id: str) -> Page:
    found = context.ledger.get(CONTEST, contest_row(number, id))
    if found is None:
        raise NotFound(f"Block {number} has no contest {id[:12]}")
    verdict, left_out = found.verdict, found.left_out
    facts: dict[str, Value] = {
        "Phase": cells.several([phase_badge(found.phase), explain(found.reason)]),
        "Deadline": countdown(found.deadline) if found.waiting else None,
        "Waiting for": cells.members(in_order(found.waiting)) if found.waiting else None,
        "Track": cells.code(found.track[:6]),
        "Step": f"{found.step:,}{', a catch-up, so unpaid' if found.catch_up else ''}",
        "Seats": found.seats,
        "Began from": cells.model(found.base.weights) if found.base else None,
        "Produced": cells.model(found.result.weights) if found.result else None,
        "Left out": cells.members(in_order(left_out)) if left_out else None,
        "Reported by": cells.members(in_order(found.reports)) if found.reports else None,
    }
    void = verdict.void_ballots if verdict else {}
    ballots = Table.of(
        "ballots",
        "Ballots",
        ["judge", "ranking, best first", *["below its line"] * found.terms.credit],
        in_order(found.ballots),
        lambda judge: [
            cells.several([cells.member(judge), *[cells.badge("void", "bad")] * (judge in void)]),
            *map(cells.members, split_ballot(found, judge)[: 1 + found.terms.credit]),
        ],
        empty="No ballot has been cast.",
    )
    above = [cells.link("Ledger", "blocks"), cells.link(f"block {number}", "block", number=number)]
    parts: list[Part] = [Facts("contest", "Contest", facts), _standings(found), ballots]
    return Page("Ledger", f"Contest {id[:10]}", parts, above)


def _standings(contest: Contest) -> Table:
    verdict = contest.verdict
    ranking = {each.name: each for each in read_standings(contest)}
    figures = standings.COLUMNS if contest.terms.credit else standings.COLUMNS[:1]
    places = {name: place for place, name in enumerate(ranking, 1)}
    won = dict(zip(verdict.winners, verdict.contributions, strict=True)) if verdict else {}
    notes: dict[str, list[Value]] = {name: [] for name in contest.roster}
    for name in won:
        notes[name].append(standings.WINNER)
    for name, each in ranking.items():
        notes[name].extend(filter(None, [standings.name_bar(each)]))
    for name in contest.waiting:
        notes.get(name, []).append(cells.badge("awaited", "busy"))
    for incident in find_incidents(contest):
        notes.get(incident.miner, []).extend([miners.incident_badge(incident), incident.reason])

    def row(name: str) -> Row:
        proposal = contest.proposals.get(name)
        earned = standings.describe(ranking[name]) if name in ranking else [None] * len(figures)
        return [
            str(places.get(name, "")),
            cells.member(name),
            *earned[: len(figures)],
            cells.metric("loss", proposal.validation_loss if proposal else None),
            cells.metric("contribution", won.get(name)),
            ", ".join(contest.roster[name]),
            cells.several(notes[name]),
        ]

    columns = ["place", "miner", *figures, "validation loss", "contribution", "withheld", "outcome"]
    names = [*ranking, *in_order(contest.roster.keys() - places)]
    note = HOW_SEATS_ARE_WON if contest.terms.credit else ""
    return Table.of("miners", "Miners", columns, names, row, note=note)
