"""Running batches through the contracts again."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pocl.auditing.findings import Fault
from pocl_chaincode.batches import process_batch
from pocl_chaincode.calls import StartRound, read_call
from pocl_chaincode.state import Refused, State
from pocl_ledger.ledger import Entry


class Replay:
    """The state that the calls give."""

    def __init__(self) -> None:
        self.state: dict[str, bytes] = {}

    def fetch(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self.state.get(key) for key in keys]

    def run(self, entry: Entry, endorsed: Mapping[str, bytes] | None) -> dict[str, bytes]:
        """Answer with the batch's writes, which the caller then applies."""
        place = f"batch {entry.checkpoint}"
        try:
            outcomes, writes = process_batch(self.fetch, entry.batch)
        except Refused as reason:
            raise Fault(f"{place} could not have run: {reason}") from None
        if len(outcomes) != len(entry.outcomes):
            raise Fault(f"{place} has {len(outcomes)} calls and {len(entry.outcomes)} outcomes")
        for number, (found, recorded) in enumerate(zip(outcomes, entry.outcomes, strict=True), 1):
            if found != recorded:
                raise Fault(
                    f"call {number} of {place} ({recorded.kind} by {recorded.sender}) is recorded"
                    f" as {recorded.status}, and replays as {found.status} {found.note}".strip()
                )
        if endorsed is not None and endorsed != writes:
            key = min(k for k in {*writes, *endorsed} if writes.get(k) != endorsed.get(k))
            raise Fault(f"{place}: the peers wrote {key} otherwise than the contracts do")
        return writes

    def before_opening(self, entry: Entry, block: int) -> State:
        """The state just before the call, in a batch not yet applied, that opened a round."""
        calls = entry.batch.calls
        place = next(
            place
            for place, outcome in enumerate(entry.outcomes)
            if outcome.accepted
            and isinstance(body := read_call(calls[place]).body, StartRound)
            and body.block == block
        )
        _, earlier = process_batch(self.fetch, replace(entry.batch, calls=calls[:place]))
        return State(lambda keys: [earlier.get(key, self.state.get(key)) for key in keys])
