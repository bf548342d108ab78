"""Poison the model by training and judging on wrong labels, few enough to stay in the running."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pocl_chaincode.calls import Body
from pocl_miner.miner import Miner
from pocl_miner.turn import Turn


class LabelFlip(Miner):
    """It swaps the first two classes, or mirrors the highest fifth of a regression's targets."""

    def respond(self, turn: Turn, turns: Sequence[Turn]) -> Body | None:
        y = turn.records.y
        if turn.schema.classes:
            wrong = np.where(y < 2, 1 - y, y)
        else:
            wrong = np.where(y >= np.quantile(y, 0.8), 2 * y.mean() - y, y)
        turn.records = replace(turn.records, y=wrong.astype(y.dtype))
        return super().respond(turn, turns)
