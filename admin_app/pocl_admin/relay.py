"""Checks each call that comes in, and puts it in the queue for its kind."""

import logging
import random
from collections import Counter as Tally
from collections.abc import Callable, Sequence
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from pocl_admin.access import Access, is_insider
from pocl_admin.batcher import Batcher
from pocl_chaincode.calls import Call, Found, Invalid, Recover, Transfer, open_call, read_call
from pocl_chaincode.records import Network, Outcome
from pocl_chaincode.tables import NETWORK
from pocl_chaincode.words import Why
from pocl_ledger.errors import Unavailable
from pocl_ledger.identity import Identity
from pocl_ledger.ledger import Ledger, turn_away

log = logging.getLogger(__name__)

MAX_TRANSFER_BYTES = 1 << 10
MAX_OUTSIDER_BYTES = 2 << 10
"""Fabric keeps every call for ever, even one that is refused."""

_ANSWER_SECONDS = 25
_SPOT_CHECKS = 16
"""If this many of a request's signatures hold, those of its transfers are left to the contracts.

So a stranger's forged transfers get past only among many more that count against its limits.
"""

_ReadNetwork = Callable[[], Network | None]


class Relay:
    """Three queues, so that neither transfers nor outsiders can keep a round waiting."""

    def __init__(
        self, ledger: Ledger, access: Access, governor: Identity, metrics: CollectorRegistry
    ) -> None:
        self._ledger = ledger
        self._access = access
        self._governor = governor
        self._calls = Counter("pocl_calls", "Calls relayed.", ["kind", "status"], registry=metrics)
        self._sizes = Histogram(
            "pocl_batch_calls",
            "Calls in a batch.",
            ["queue"],
            buckets=(1, 10, 100, 1000, 2000),
            registry=metrics,
        )
        waiting = Gauge("pocl_waiting_calls", "Calls in a queue.", ["queue"], registry=metrics)
        self._queues = [
            Batcher(ledger, name, partial(self._record, name))
            for name in ("rounds", "outsiders", "transfers")
        ]
        self._rounds, self._outsiders, self._transfers = self._queues
        for queue in self._queues:
            waiting.labels(queue.name).set_function(partial(getattr, queue, "waiting"))

    def send(self, signed: Sequence[bytes], charge: Callable[[int], None]) -> list[Outcome]:
        """Transfers go last. `charge` is told how many calls outsiders make, and may raise."""
        outcomes: dict[int, Outcome] = {}
        transfers: dict[int, Call] = {}
        others: dict[int, Call] = {}
        # Read once at most, or each of a stranger's calls could cost a request to the peer.
        network = cache(lambda: self._ledger.get(NETWORK))
        sample = random.sample(signed, min(len(signed), _SPOT_CHECKS))
        sample_holds = all(map(_is_well_signed, sample))
        for place, raw in enumerate(signed):
            try:
                call = self._open(raw, sample_holds, network)
            except Invalid as error:
                outcomes[place] = turn_away(raw, error)
            else:
                (transfers if isinstance(call.body, Transfer) else others)[place] = call

        outsiders = self._find_outsiders(others, network)
        for place in outsiders:
            if (size := len(signed[place])) > MAX_OUTSIDER_BYTES:
                reason = Invalid(Why.CALL_TOO_LARGE, most=MAX_OUTSIDER_BYTES, size=size)
                outcomes[place] = turn_away(signed[place], reason)
                del others[place]
        if count := len(outsiders) + self._count_unpaid(transfers):
            charge(count)

        first = self._outsiders if outsiders else self._rounds
        for queue, places in ((first, others), (self._transfers, transfers)):
            if places:
                answer = queue.submit([signed[place] for place in places])
                try:
                    outcomes.update(zip(places, answer.result(_ANSWER_SECONDS), strict=True))
                except TimeoutError:
                    raise Unavailable("the ledger is slow to answer: send again") from None
        return [outcomes[place] for place in range(len(signed))]

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _open(self, signed: bytes, sample_holds: bool, network: _ReadNetwork) -> Call:
        call = read_call(signed)
        if not (sample_holds and isinstance(call.body, Transfer)):
            open_call(signed)
        if call.network != self._governor.network:
            raise Invalid(Why.OTHER_NETWORK, theirs=call.network, ours=self._governor.network)
        if isinstance(call.body, Transfer) and len(signed) > MAX_TRANSFER_BYTES:
            raise Invalid(Why.CALL_TOO_LARGE, most=MAX_TRANSFER_BYTES, size=len(signed))
        # The contracts let whoever comes first found a network.
        if isinstance(call.body, Found) and call.key != self._governor.key and not network():
            text = f"only {self._governor.name} may found a network through this admin app"
            raise Invalid(Why.TEXT, text=text)
        return call

    def _find_outsiders(self, calls: dict[int, Call], network: _ReadNetwork) -> list[int]:
        """The places of the calls that count against the outsiders' limits."""
        members = self._access.members({call.sender for call in calls.values()})
        keys = {name: member.key for name, member in members.items() if is_insider(member)}

        def is_exempt(call: Call) -> bool:
            if isinstance(call.body, Recover) and (founded := network()):
                # Strangers who use up the limits must not be able to hold this call back.
                return founded.recovery.get(call.body.organisation) == call.key
            return isinstance(call.body, Found) and call.key == self._governor.key

        return [
            place
            for place, call in calls.items()
            if keys.get(call.sender) != call.key and not is_exempt(call)
        ]

    def _count_unpaid(self, calls: dict[int, Call]) -> int:
        """How many of these transfers are not from a wallet that has ever had money."""
        paid = self._access.find_paid({call.sender for call in calls.values()})
        members = self._access.members(paid, fresh=False)
        keys = {name: member.key for name, member in members.items()}
        return sum(keys.get(call.sender) != call.key for call in calls.values())

    def _record(self, queue: str, outcomes: list[Outcome]) -> None:
        self._sizes.labels(queue).observe(len(outcomes))
        for (kind, status), count in Tally((each.kind, each.status) for each in outcomes).items():
            self._calls.labels(kind, status).inc(count)
            if kind == "transfer":
                log.info("%d transfer(s) %s", count, status)
        for each in outcomes:
            if each.kind != "transfer":
                note = f": {each.note!r}" if each.note else ""
                log.info("%s by %s %s%s", each.kind or "a call", each.sender, each.status, note)


def _is_well_signed(signed: bytes) -> bool:
    try:
        return bool(open_call(signed))
    except Invalid:
        return False
