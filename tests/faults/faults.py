"""The faults. Each strikes while its phase is held, and yields to let the round go on.

After that it waits for a sign that it did harm, and then takes away its cause.
"""

import os
import signal
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from random import Random

from books import Books
from fabric_protos.common.common_pb2 import Envelope
from gate import Held
from rig import Rig, wait_until
from wires import in_background

from pocl_chaincode.calls import call_id
from pocl_chaincode.tables import OUTCOME
from pocl_ledger.client.ledger import HttpLedger
from pocl_ledger.fabric.checkpoint import Checkpoint
from pocl_ledger.fabric.transaction import Transaction, marks
from pocl_ledger.views import RoundView, read_round

IDLE_SECONDS = 65
"""Longer than a signed request is good for, than four pings, and than a server keeps a socket."""

SHORT_DEADLINE = 10


class Missed(Exception):
    """The fault did nothing, or fell outside its phase, so it does not count."""


@dataclass
class Scene:
    rig: Rig
    books: Books
    random: Random
    view: RoundView
    held: Held
    """The answer that the phase waits for. Between rounds, the last that was given."""

    def pick(self, kind):
        return self.random.choice(self.rig.names(kind))

    def linger(self):
        time.sleep(self.random.uniform(0, 0.5))

    def expect(self, sign, what):
        return wait_until(sign, what, 45, Missed)

    def seconds_left(self):
        left = self.view.contests[0].deadline / 1000 - time.time()
        if left > SHORT_DEADLINE:
            raise Missed("the phase began before its deadline was shortened")
        return max(left, 0)

    def settled_round(self):
        block = self.view.round.block
        return wait_until(
            lambda: (view := self.rig.ask(read_round, block)).round.settled and view,
            f"round {block} is settled",
        )


def kill(kind, scene):
    rig, sender = scene.rig, scene.held.call.sender
    name = scene.pick(kind)
    # Half of the time the held answer dies with its sender. Otherwise it arrives late.
    loses_answer = sender in rig.names(kind) and scene.random.random() < 0.5
    name = sender if loses_answer else name
    rig.kill(name)
    if loses_answer:
        scene.held.connection.cut()
    yield
    scene.linger()
    rig.restart(name)


def stay_silent(scene):
    """The clock must close the phase. Without the aggregator, the contest is played again."""
    scene.seconds_left()
    scene.books.excused.add(scene.view.round.block)
    hold = scene.rig.gate.hold(scene.held.call.kind, scene.held)
    scene.held.connection.cut()
    yield
    (contest,) = scene.settled_round().contests
    hold.released.set()
    assert "missed" in contest.absent[scene.held.call.sender]
    assert (contest.phase == "void") == (scene.held.call.kind == "report")


def outlast_deadline(scene):
    """Nobody could answer in time, so nobody may be left out as soon as the network is back."""
    rig, seconds = scene.rig, scene.seconds_left()
    for name in rig.names("admin"):
        rig.kill(name)
    time.sleep(seconds)
    rig.network.start(*rig.names("admin"))
    for name in rig.names("admin"):
        rig.await_health(name)
    time.sleep(1)
    yield


def lose_reply(scene):
    scene.held.connection.loses_reply = True
    yield
    _expect_landed(scene, scene.held)


def lose_transfer_reply(scene):
    hold = scene.rig.gate.hold("transfer")
    held = scene.expect(lambda: hold.held, "a transfer is sent")
    held.connection.loses_reply = True
    hold.released.set()
    _expect_landed(scene, held)
    yield


def commit_as_invalid(scene):
    """Two admin apps have the same answer endorsed while nothing is ordered, so one must lose."""
    rig, held = scene.rig, scene.held
    scene.expect(lambda: len(rig.look().contests[0].waiting) == 1, "the others have answered")
    start = rig.ask(lambda ledger: ledger.height())
    other = next(name for name in rig.organisations if name != held.organisation)
    with HttpLedger([rig.network.plan.one("admin", other).url]) as client:
        with _frozen(rig, rig.names("orderer")):
            twin = in_background(client.require, held.signed)
            yield
            time.sleep(0.4)
        twin.join()
    scene.settled_round()
    blocks = wait_until(lambda: rig.ask(lambda ledger: list(ledger.blocks(start))), "blocks come")
    invalid = (raw for block in blocks for raw, valid in marks(block) if not valid)
    batches = (Transaction(Envelope.FromString(raw)).entry(Checkpoint(0)).batch for raw in invalid)
    if not any(held.signed in batch.calls for batch in batches):
        raise Missed("no transaction with the answer was invalid")


def drop_peer_events(scene):
    name = scene.random.choice(scene.rig.organisations)
    broken = scene.rig.to_peer[name].cut()
    yield
    if not broken:
        raise Missed("there was no stream")


def drop_admin_events(scene):
    broken = sum(wire.cut() for wire in scene.rig.to_admin.values())
    yield
    if not broken:
        raise Missed("nobody was waiting")


def idle(scene):
    rig = scene.rig
    scene.books.sending.clear()
    with _frozen(rig, [*rig.names("miner"), *rig.names("aggregator")]):
        time.sleep(IDLE_SECONDS)
    scene.books.sending.set()
    yield


def forget_connections(scene):
    """As a firewall does with idle ones. New connections work."""
    wires = [*scene.rig.to_admin.values(), *scene.rig.to_peer.values()]
    connections = [connection for wire in wires for connection in list(wire.connections)]
    for connection in connections:
        connection.forgotten = True
    yield
    if not connections:
        raise Missed("there was no connection")


def fill_disk(kind, scene):
    rig, name = scene.rig, scene.pick(kind)
    has_said = rig.listen(name)
    with rig.full_disk(name), ExitStack() as stack:
        # A miner would make room by deleting its last draft, unless that is still open.
        for draft in rig.data(name).glob("drafts/*.draft"):
            stack.enter_context(draft.open("rb"))
        yield
        scene.expect(lambda: has_said("no space left"), f"a write of {name} fails")
        scene.linger()
    # Fabric's nodes end themselves when a write fails.
    if rig.network.nodes[name].is_fabric:
        rig.network.stop(name, kill=True)
        rig.restart(name)


def damage_model(scene):
    """One organisation's copy of the newest model, or of its method's state."""
    rig, contest, call = scene.rig, scene.view.contests[0], scene.held.call
    newest = call.body.verdict if call.kind == "report" else None
    model = newest.model if newest else contest.base.weights
    digest = scene.random.choice([model, (newest or contest.base).method_state or model])
    copies = {name: rig.data(name) / "artifacts" / digest for name in rig.names("admin")}
    scene.expect(lambda: all(copy.exists() for copy in copies.values()), "all have a copy")
    name = scene.pick("admin")
    whole, has_said = copies[name].read_bytes(), rig.listen(name)
    _damage(copies[name], scene.random)
    yield
    scene.settled_round()
    with HttpLedger([rig.network.nodes[name].url], [rig.home.identity("org1-auditor")]) as client:
        assert wait_until(lambda: client.artifacts.get(digest), "the artifact is served") == whole
    assert copies[name].read_bytes() == whole
    scene.expect(lambda: has_said(f"fetched artifact {digest[:12]}"), "it is fetched again")


def damage_candidate(scene):
    """The copy of a miner's weights at the aggregator's own admin app. The miner keeps its part."""
    rig, name = scene.rig, scene.pick("miner")
    digest = scene.view.contests[0].proposals[name].weights
    (aggregator,) = rig.network.plan.all("aggregator")
    admin = f"{aggregator.organisation}-admin"
    copy, has_said = rig.data(admin) / "artifacts" / digest, rig.listen(admin)
    scene.expect(copy.exists, "it has a copy")
    _damage(copy, scene.random)
    yield
    if name not in scene.settled_round().contests[0].verdict.winners:
        raise Missed(f"{name} was not in line for a seat")
    scene.expect(lambda: has_said(f"fetched artifact {digest[:12]}"), "it is fetched again")


def damage_draft(scene):
    rig, name = scene.rig, scene.held.call.sender
    rig.kill(name)
    scene.held.connection.cut()
    (draft,) = rig.data(name).glob("drafts/*.draft")
    has_said = rig.listen(name)
    _damage(draft, scene.random, may_delete=False)
    yield
    rig.restart(name)
    scene.settled_round()
    scene.expect(lambda: has_said("is damaged"), "the draft is read")


def skew_admin_slightly(scene):
    """Within what endorsers take, so that the ledger's times jump back and forth."""
    rig, organisation = scene.rig, scene.held.organisation
    start, began = rig.ask(lambda ledger: ledger.checkpoint()), time.time()
    with _skewed(rig, f"{organisation}-admin", scene.random.choice([-8, 8])):
        yield
        scene.settled_round()
    entries = wait_until(lambda: rig.ask(lambda ledger: list(ledger.walk(start))), "batches come")
    if all(began - 2 < entry.batch.time / 1000 < time.time() + 2 for entry in entries):
        raise Missed("no transaction bore the wrong time")


def skew_admin(scene):
    """Its transactions are refused, and the round must end through another admin app."""
    rig = scene.rig
    has_said = rig.listen(*rig.names("chaincode"))
    with _skewed(rig, f"{scene.held.organisation}-admin", scene.random.choice([-45, 45])):
        yield
        scene.settled_round()
        scene.expect(lambda: has_said("from this endorser's clock"), "a transaction is refused")


def skew(kind, complaint, scene):
    name = scene.pick(kind)
    has_said = scene.rig.listen(name)
    with _skewed(scene.rig, name, scene.random.choice([-3600, -120, 120, 3600])):
        yield
        scene.expect(lambda: has_said(complaint), f"{name} is turned away")


def _expect_landed(scene, held):
    reply = scene.expect(lambda: held.connection.lost_reply, "the reply is lost")
    if not reply.startswith(b"HTTP/1.1 200"):
        raise Missed("the reply was no success")
    row = call_id(held.signed)
    outcome = wait_until(lambda: scene.rig.ask(lambda own: own.get(OUTCOME, row)), "it has landed")
    assert outcome.accepted


def _damage(path, random, *, may_delete=True):
    data = bytearray(path.read_bytes())
    way, place = random.randrange(3 if may_delete else 2), random.randrange(len(data))
    data[place] ^= 1
    if way == 2:
        path.unlink()
    else:
        path.write_bytes(data[:place] if way else data)


@contextmanager
def _frozen(rig, names):
    pids = [rig.pid(name) for name in names]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def _skewed(rig, name, seconds):
    path = rig.network.layout.node(name) / "skew"
    path.write_text(str(seconds))
    try:
        yield
    finally:
        path.unlink()
