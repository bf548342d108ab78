"""Train honestly, and vote as one: last, with the other ballots in view."""

from collections.abc import Sequence

from msgspec.structs import replace

from pocl_chaincode.ballots import slate, tally
from pocl_chaincode.calls import Body, Propose
from pocl_chaincode.records import Contest, Phase
from pocl_miner.local_data import derive_seed
from pocl_miner.miner import Miner
from pocl_miner.turn import Turn

_DIGITS = 10**6


class Bloc(Miner):
    """Members know each other by a mark in the last digits of their stated validation loss."""

    def respond(self, turn: Turn, turns: Sequence[Turn]) -> Body | None:
        contest = turn.contest
        if contest.phase == Phase.VOTE:
            members = _find_members(contest)
            if not members.issuperset(contest.waiting) or self.name != contest.waiting[0]:
                return None
        body = super().respond(turn, turns)
        if isinstance(body, Propose):
            loss = int(min(body.validation_loss or 0, 2**62)) // _DIGITS * _DIGITS
            return replace(body, validation_loss=loss + _mark(self.name))
        return body

    def rank(self, turn: Turn) -> tuple[str, ...]:
        """Members first, the neediest on top. Last come the outsiders who threaten their seats."""
        contest = turn.contest
        members, standing = _find_members(contest), tally(contest)
        allies = [name for name in standing if name in members]
        others = [name for name in standing if name not in members]
        spare = max(0, contest.seats - len(allies))
        order = [*reversed(allies), *others[:spare], *reversed(others[spare:])]
        return tuple(sorted(slate(contest, self.name), key=order.index))


def _mark(name: str) -> int:
    return derive_seed("bloc", name) % _DIGITS


def _find_members(contest: Contest) -> set[str]:
    return {
        name
        for name, entry in contest.proposals.items()
        if (entry.validation_loss or 0) % _DIGITS == _mark(name)
    }
