"""The money of format 1's history, worked out from the signed calls."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pocl.auditing.findings import Fault, expect
from pocl_chaincode.calls import Call, Found, StartRound, Support, Transfer
from pocl_chaincode.governance import change_settings
from pocl_chaincode.money import find_places
from pocl_chaincode.records import (
    Contest,
    Issue,
    Outcome,
    Payment,
    Round,
    SetSettings,
    Settings,
    Task,
)
from pocl_chaincode.rewards import calculate_rewards
from pocl_chaincode.tables import CHUNK, INCOME, PLACED, ROUND, SPENDING
from pocl_ledger.accounts import calculate_supply


class Books:
    def __init__(self) -> None:
        self._incomes: Counter[str] = Counter()
        self._spent: Counter[str] = Counter()
        self._transfers: dict[str, Payment] = {}
        self._settings = Settings()
        self._block = 0
        self._rates: defaultdict[int, set[int]] = defaultdict(set)
        """By block, the reward rates between its opening and the next."""
        self._settled: dict[int, tuple[int, int]] = {}

    @staticmethod
    def has_passed(outcome: Outcome) -> bool:
        """Format 1 recorded no more of a motion than this word."""
        return outcome.made == "passed"

    def add(self, call: Call, outcome: Outcome) -> None:
        """An accepted call, the first time that it comes."""
        match body := call.body:
            case Transfer():
                self._transfers[outcome.made] = Payment(call.sender, body.to, body.amount)
                self._spent[call.sender] += body.amount
            case Found():
                self._settings = body.settings
                self._incomes.update(body.balances)
            case StartRound():
                self._block = body.block
            case Support(Issue(name, amount)) if self.has_passed(outcome):
                self._incomes[name] += amount
            case Support(SetSettings(changes)) if self.has_passed(outcome):
                self._settings = change_settings(self._settings, changes)
        self._rates[self._block].add(self._settings.reward_rate)

    def check_rewards(self, round: Round, task: Task, contests: Sequence[Contest]) -> None:
        paid = [c for c in contests if not c.catch_up and round.settled is not None]
        rates = sorted(self._rates[round.block])
        due = [calculate_rewards(paid, round.tracks, task.sizes, rate) for rate in rates]
        if round.rewards not in due:
            raise Fault(f"{ROUND.key(round.block)}: the rewards {round.rewards} should be {due}")
        seats = Counter(name for c in paid if c.verdict for name in c.verdict.winners)
        expect(ROUND.key(round.block), "seats", round.seats, dict(seats))
        self._incomes.update(round.rewards)
        self._settled[round.block] = round.transfers, round.amount

    def check_balances(self, values: Mapping[str, bytes]) -> None:
        """Once every round's rewards are in."""
        chunks = CHUNK.rows(values).items()
        pooled = {f"{row}/{at}": each for row, chunk in chunks for at, each in enumerate(chunk)}
        for place in sorted({*pooled, *self._transfers}):
            expect(CHUNK.key(place), "transfer", pooled.get(place), self._transfers.get(place))
        blocks: defaultdict[int, list[int]] = defaultdict(list)
        for row, placements in PLACED.rows(values).items():
            for placement in placements:
                for at in find_places(int(placement.mask, 16)):
                    payment = pooled.pop(f"{row}/{at}")
                    self._incomes[payment.to] += payment.amount
                    blocks[placement.block].append(payment.amount)
        for block in sorted({*blocks, *self._settled}):
            amounts = len(blocks[block]), sum(blocks[block])
            expect(ROUND.key(block), "transfers", self._settled.get(block), amounts)
        incomes, spending = INCOME.rows(values), SPENDING.rows(values)
        for name in sorted({*incomes, *spending, *self._incomes, *self._spent}):
            spent = spending[name].spent if name in spending else 0
            expect(INCOME.key(name), "income", incomes.get(name, 0), self._incomes[name])
            expect(SPENDING.key(name), "spending", spent, self._spent[name])
            if spent > self._incomes[name]:
                raise Fault(f"{name} has spent more than it ever had")
        supply, waiting = calculate_supply(values), [each.amount for each in pooled.values()]
        expect(
            "the pool", "reserves", (supply.waiting, supply.reserved), (len(waiting), sum(waiting))
        )
        expect("the head", "money issued", supply.issued, supply.balances + supply.reserved)
