"""Wallets, the transfer pool and blocks.

Transfers change spending, lanes and new chunks. Rounds change income, the pool and placements.
A round reads nothing that a transfer changes, so no load of transfers can invalidate it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from pocl_chaincode.calls import Transfer
from pocl_chaincode.records import Lane, Payment, Placement, Pool, Round, Spending
from pocl_chaincode.state import Busy, Refused, State
from pocl_chaincode.tables import (
    CHUNK,
    INCOME,
    LANE,
    MEMBER,
    NETWORK,
    PLACED,
    POOL,
    SPENDING,
    chunk_row,
)
from pocl_chaincode.words import Why

MAX_BLOCK_CHUNKS = 20_000


def credit(state: State, amounts: Mapping[str, int]) -> None:
    incomes = state.get_many(INCOME, list(amounts))
    for name, amount in amounts.items():
        state.put(INCOME, name, incomes.get(name, 0) + amount)


def prefetch_incomes(state: State, transfers: Iterable[tuple[str, Transfer]]) -> None:
    """Read at once the incomes that `Intake` may need, and no other."""
    asked: Counter[str] = Counter()
    for sender, transfer in transfers:
        asked[sender] += transfer.amount
    seen = {name: state.get(SPENDING, name) or Spending() for name in asked}
    state.prefetch(INCOME.key(n) for n, s in seen.items() if s.spent + asked[n] > s.income_seen)


class Intake:
    """The transfers of one batch, which enter the pool together as one chunk.

    Income and settlement only ever grow, so an old reading of either is safe. Each is read anew
    only when the old one would turn a transfer away, and so a round seldom invalidates transfers.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._relay = state.relay
        self._payments: list[Payment] = []

    @cached_property
    def _lane(self) -> Lane:
        """Read only by a batch that has a transfer, so that no other conflicts with those."""
        return self._state.get(LANE, self._relay) or Lane()

    def admit(self, sender: str, transfer: Transfer) -> str:
        """Reserve a transfer's funds, and answer with its place in the pool."""
        state = self._state
        if self._relay not in state.need(NETWORK).governors:
            raise Busy(Why.NO_RELAY, organisation=self._relay)
        if state.get(MEMBER, transfer.to) is None:
            raise Refused(Why.NO_WALLET, name=transfer.to)
        if transfer.to == sender:
            raise Refused(Why.SAME_WALLET)
        spending = state.get(SPENDING, sender) or Spending()
        income, spent = spending.income_seen, spending.spent + transfer.amount
        if spent > income:
            income = state.get(INCOME, sender) or 0
        if spent > income:
            balance = income - spending.spent
            raise Refused(
                Why.TOO_LITTLE_MONEY, name=sender, balance=balance, amount=transfer.amount
            )
        self._check_room()
        state.put(SPENDING, sender, Spending(spent, income))
        self._payments.append(Payment(sender, transfer.to, transfer.amount))
        return f"{self._relay}/{self._lane.chunks}/{len(self._payments) - 1}"

    def close(self) -> None:
        if self._payments:
            lane = self._lane
            self._state.put(CHUNK, chunk_row(self._relay, lane.chunks), tuple(self._payments))
            grown = replace(
                lane,
                chunks=lane.chunks + 1,
                transfers=lane.transfers + len(self._payments),
                amount=lane.amount + sum(payment.amount for payment in self._payments),
            )
            self._state.put(LANE, self._relay, grown)

    def _check_room(self) -> None:
        capacity = self._state.need(NETWORK).settings.max_pool
        entered = self._lane.transfers + len(self._payments)
        if entered - self._lane.settled_seen >= capacity:
            settled = self._state.need(POOL).settled.get(self._relay, 0)
            self._lane = replace(self._lane, settled_seen=settled)
            if entered - settled >= capacity:
                raise Busy(Why.POOL_FULL, most=capacity)


def take_chunks(state: State, seen: Mapping[str, int]) -> None:
    """Add the chunks that have arrived since the last round to those that this one shares out."""
    pool = state.need(POOL)
    taken, backlog = dict(pool.taken), list(pool.backlog)
    room = (MAX_BLOCK_CHUNKS - len(backlog)) // max(len(seen), 1)
    for lane in sorted(seen):
        first = taken.get(lane, 0)
        end = min(seen[lane], first + room)
        if end > first:
            if state.get(CHUNK, chunk_row(lane, end - 1)) is None:
                raise Refused(Why.NO_CHUNK, chunk=end - 1, lane=lane)
            backlog += (chunk_row(lane, number) for number in range(first, end))
            taken[lane] = end
    state.put(POOL, "", replace(pool, taken=taken, backlog=tuple(backlog)))


def settle_transfers(state: State, round: Round, winners: Collection[str]) -> Round:
    """Put the winners' transfers into the block, and leave the others' in the pool.

    The waiting transfers are dealt to the round's miners in turn, starting one further each round.
    """
    pool = state.need(POOL)
    if not winners or not pool.backlog:
        return round
    won = [miner in winners for miner in round.miners]
    state.prefetch(table.key(row) for row in pool.backlog for table in (CHUNK, PLACED))
    turn = round.block
    credits: Counter[str] = Counter()
    settled = Counter(pool.settled)
    backlog, used = [], []
    for row in pool.backlog:
        payments, placements = state.need(CHUNK, row), state.get(PLACED, row) or ()
        waiting = find_waiting(len(payments), placements)
        mine = [index for k, index in enumerate(waiting, turn) if won[k % len(won)]]
        turn += len(waiting)
        if len(mine) < len(waiting):
            backlog.append(row)
        if mine:
            used.append(row)
            mask = f"{sum(1 << index for index in mine):x}"
            state.put(PLACED, row, (*placements, Placement(round.block, mask)))
            settled[row.partition("/")[0]] += len(mine)
            for index in mine:
                credits[payments[index].to] += payments[index].amount
    credit(state, credits)
    amount = credits.total()
    state.put(
        POOL, "", Pool(pool.taken, tuple(backlog), dict(settled), pool.settled_amount + amount)
    )
    count = settled.total() - sum(pool.settled.values())
    return replace(round, transfers=count, amount=amount, chunks=tuple(used))


def find_waiting(size: int, placements: Sequence[Placement]) -> list[int]:
    """The places in a chunk whose transfers are in no block yet."""
    placed = sum(int(placement.mask, 16) for placement in placements)
    return find_places(((1 << size) - 1) ^ placed)


def find_places(mask: int) -> list[int]:
    return [index for index, bit in enumerate(f"{mask:b}"[::-1]) if bit == "1"]
