"""Train honestly, and vote as one: last, with the other ballots in view."""

from collections.abc import Sequence

from msgspec.structs import replace

from pocl_chaincode.ballots import slate
from pocl_chaincode.calls import Body, Propose
from pocl_chaincode.records import Contest, Phase
from pocl_chaincode.tally import Standing, calculate_standings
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
        """Members first, the neediest on top, and then the outsiders."""
        members, standings = _find_members(turn.contest), calculate_standings(turn.contest)
        allies = [each.name for each in reversed(standings) if each.name in members]
        others = [each for each in standings if each.name not in members]
        order = allies + self.order_others(turn, others, max(0, turn.contest.seats - len(allies)))
        return tuple(sorted(slate(turn.contest, self.name), key=order.index))

    def order_others(self, turn: Turn, others: list[Standing], spare: int) -> list[str]:
        """Points go to those who cannot use them. Last come those who threaten members' seats."""
        harmless = [each.name for each in others if each.is_out]
        rivals = [each.name for each in others if not each.is_out]
        return [*harmless, *rivals[:spare], *reversed(rivals[spare:])]


class LineBloc(Bloc):
    """It also puts as many outsiders below its line as a ballot allows."""

    def order_others(self, turn: Turn, others: list[Standing], spare: int) -> list[str]:
        """Last come those whom other judges have put there, and so are the nearest to being out."""
        return [each.name for each in sorted(others, key=lambda s: (s.below, s.name))]

    def draw_line(self, turn: Turn, ranking: Sequence[str]) -> int:
        return min(len(ranking) // 2, len(set(ranking) - _find_members(turn.contest)))


class BlindBloc(LineBloc):
    """It sees no ballot, as if they were sealed, so its members agree on targets by name."""

    def order_others(self, turn: Turn, others: list[Standing], spare: int) -> list[str]:
        return sorted(each.name for each in others)


def _mark(name: str) -> int:
    return derive_seed("bloc", name) % _DIGITS


def _find_members(contest: Contest) -> set[str]:
    return {
        name
        for name, entry in contest.proposals.items()
        if (entry.validation_loss or 0) % _DIGITS == _mark(name)
    }
