"""Deals faults from a seeded deck: `python chaos.py FOLDER SEED COUNT ORGANISATIONS`.

It mounts file systems, so `test_faults.py` gives it namespaces of its own.
"""

import itertools
import json
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from random import Random

from books import Books
from rig import Rig, wait_until

import faults
from faults import Missed, Scene

PHASES = ("propose", "reveal", "predict", "seal", "vote", "aggregate")
BETWEEN = "between rounds"
ALWAYS = (*PHASES, BETWEEN)
ATTEMPTS = 10

KINDS = {
    "kill a miner": (partial(faults.kill, "miner"), ALWAYS * 2),
    "kill the aggregator": (partial(faults.kill, "aggregator"), (*ALWAYS, "aggregate")),
    "kill an admin app": (partial(faults.kill, "admin"), ALWAYS * 3),
    "kill a chaincode server": (partial(faults.kill, "chaincode"), ALWAYS * 3),
    "kill a peer": (partial(faults.kill, "peer"), ALWAYS * 2),
    "kill an orderer": (partial(faults.kill, "orderer"), ALWAYS * 2),
    "kill all admin apps past a deadline": (faults.outlast_deadline, ("vote", "aggregate")),
    "stay silent past a deadline": (faults.stay_silent, ("predict", "vote", "aggregate")),
    "lose the reply to an answer": (faults.lose_reply, PHASES * 3),
    "lose the reply to a transfer": (faults.lose_transfer_reply, PHASES * 2),
    "commit a transaction as invalid": (faults.commit_as_invalid, PHASES * 3),
    "drop a peer's event stream": (faults.drop_peer_events, ALWAYS * 3),
    "drop the admin apps' long polls": (faults.drop_admin_events, ALWAYS * 2),
    "leave connections idle": (faults.idle, ("vote",)),
    "forget connections in silence": (faults.forget_connections, (BETWEEN,)),
    "fill an admin app's disk": (partial(faults.fill_disk, "admin"), ALWAYS),
    "fill a miner's disk": (partial(faults.fill_disk, "miner"), ("aggregate", BETWEEN)),
    "fill a peer's disk": (partial(faults.fill_disk, "peer"), ("reveal", "aggregate")),
    "fill an orderer's disk": (partial(faults.fill_disk, "orderer"), ("vote", "aggregate")),
    "damage a copy of a model": (faults.damage_model, ALWAYS * 2),
    "damage a copy of a candidate": (faults.damage_candidate, ("predict", "vote")),
    "damage a miner's draft": (faults.damage_draft, ("reveal", "predict")),
    "skew an admin app by 8 s": (faults.skew_admin_slightly, PHASES),
    "skew an admin app by 45 s": (faults.skew_admin, ("reveal", "aggregate")),
    "skew a chaincode server": (partial(faults.skew, "chaincode", "endorser's clock"), PHASES),
    "skew a miner": (partial(faults.skew, "miner", "set the clock right"), PHASES[:5]),
}
"""Each fault, and a phase for each of its cards in the deck. The cheap ones have more."""


def deal(seed, count):
    """A smaller count gives the first faults of a larger one."""
    deck = [(kind, phase) for kind, (_, phases) in KINDS.items() for phase in phases]
    random = Random(seed)
    decks = (random.sample(deck, len(deck)) for _ in itertools.count())
    return list(itertools.islice(itertools.chain.from_iterable(decks), count))


def play(rig, cards, seed):
    """Strike with each card, check the books after each, and audit at the end."""
    misses = 0
    with rig, Books(rig) as books:
        books.check_progress()
        for number, (kind, phase) in enumerate(cards, 1):
            print(f"{number:4} {kind}, {phase}: ", end="", flush=True)
            began = time.monotonic()
            for attempt in range(ATTEMPTS):
                try:
                    _strike(rig, books, kind, phase, Random(f"{seed} {number} {attempt}"))
                    break
                except Missed as miss:
                    misses += 1
                    print(f"(not counted: {miss}) ", end="", flush=True)
                finally:
                    rig.gate.open()
                books.check_progress()
            else:
                raise AssertionError(f"the fault did not land in {ATTEMPTS} attempts")
            books.check_progress()
            print(f"survived, {time.monotonic() - began:.1f} s", flush=True)
        books.close()
        audit = json.loads(rig.pocl("audit", "--json"))
    assert audit["passed"] and audit["checked"]["rounds"] == len(books.rounds)
    for kind, count in sorted(Counter(kind for kind, _ in cards).items()):
        print(f"{count:4} {kind}")
    print(f"{len(cards)} faults lost nothing, and {misses} more attempts were not counted.")
    print(f"{len(books.settled)} transfers settled once each. The audit: {audit['checked']}")


def _strike(rig, books, kind, phase, random):
    hurried = kind.endswith("past a deadline")
    with (
        rig.deadline(phase, faults.SHORT_DEADLINE) if hurried else nullcontext(),
        _holding(rig, phase) as (view, held, release),
    ):
        # The other members are still at work, or their answers are under way.
        time.sleep(random.uniform(0, 0.05))
        with closing(KINDS[kind][0](Scene(rig, books, random, view, held))) as fault:
            next(fault)
            after = wait_until(
                lambda: (now := rig.look()) and _moment(now) >= _moment(view) and now,
                "a peer has caught up",
            )
            release()
            next(fault, None)
    if _moment(after) != _moment(view):
        raise Missed("the phase had passed")


@contextmanager
def _holding(rig, phase):
    """Yields the round as the ledger has it in this phase, the held answer, and the release."""
    awaited = "aggregate" if phase == BETWEEN else phase
    hold = rig.gate.hold("report" if awaited == "aggregate" else awaited)
    wires = rig.to_peer.values()

    def release():
        hold.released.set()
        for wire in wires:
            wire.flowing.set()

    def reach(step):
        wanted = held.call.body.block, ALWAYS.index(step)
        view = wait_until(lambda: (v := rig.look()) and _moment(v) >= wanted and v, f"it is {step}")
        if _moment(view) != wanted:
            raise Missed("the phase passed before it was held")
        return view

    try:
        held = wait_until(lambda: hold.held, f"a member answers in the {awaited} phase")
        view = reach(awaited)
        if phase == BETWEEN:
            hold.released.set()
            view = reach(BETWEEN)
            # An admin app opens the next round itself, so its way to the peer is held instead.
            for wire in wires:
                wire.flowing.clear()
        yield view, held, release
    finally:
        release()


def _moment(view):
    return view.round.block, ALWAYS.index(view.contests[0].phase if view.head.open else BETWEEN)


if __name__ == "__main__":
    seed, count, organisations = map(int, sys.argv[2:])
    play(Rig(Path(sys.argv[1]), organisations, own_disks=True), deal(seed, count), seed)
