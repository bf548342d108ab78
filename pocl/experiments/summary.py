"""What a task came to, as `summary.json` has it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pocl_chaincode.encoding import BILLION, MONEY, Figure
from pocl_chaincode.records import Round
from pocl_chaincode.tables import DIRECTORY, PROGRESS, ROUND
from pocl_ledger.ledger import Ledger

FORMAT = 1


def summarise(
    ledger: Ledger, records: Mapping[str, int], seconds: Mapping[int, float]
) -> dict[str, Any]:
    """`records` counts each miner's data. `seconds` has the wall time of the blocks just played."""
    rounds = list(ledger.rows(ROUND).values())
    order = {name: place for place, name in enumerate(ledger.need(DIRECTORY).miners)}
    wins: Counter[str] = Counter()
    rewards: Counter[str] = Counter()
    for round in rounds:
        wins.update(round.seats)
        rewards.update(round.rewards)
    tracks = {name: track for track in rounds[-1].tracks for name in track.primaries}
    cause = ledger.need(PROGRESS, rounds[-1].task).cause
    return {
        "format": FORMAT,
        **({"paused": cause} if cause else {}),
        "rounds": [_describe(round, order, seconds) for round in rounds],
        "miners": {
            name: {
                "wins": wins[name],
                "reward": rewards[name] / MONEY,
                "model": tracks[name].model if name in tracks else None,
                "metrics": show_metrics(tracks[name].metrics) if name in tracks else {},
                "records": records[name],
            }
            for name in order
        },
    }


def show_metrics(metrics: Mapping[str, Figure]) -> dict[str, float]:
    return {name: value / BILLION for name, value in metrics.items()}


def _describe(
    round: Round, order: Mapping[str, int], seconds: Mapping[int, float]
) -> dict[str, Any]:
    def listed(names: Iterable[str]) -> list[str]:
        return sorted(names, key=order.__getitem__)

    return {
        "round": round.number,
        "seconds": seconds.get(
            round.block, ((round.settled or round.opened) - round.opened) / 1000
        ),
        "contests": round.contest_count,
        "transfers": round.transfers,
        "withdrawn": listed(round.withdrawn),
        "tracks": [
            {
                "id": track.id,
                "members": listed(track.members),
                "primaries": listed(track.primaries),
                "winners": list(track.winners),
                "model": track.model,
                "metrics": show_metrics(track.metrics),
                "step": track.step,
                "void": track.void,
            }
            for track in round.tracks
        ],
    }
