"""Never answer, so that every contest waits for its deadline."""

from collections.abc import Sequence

from pocl_miner.miner import Miner
from pocl_miner.turn import Turn


class Silent(Miner):
    def respond(self, turn: Turn, turns: Sequence[Turn]) -> None:
        return None
