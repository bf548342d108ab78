"""Keeps a phase open by holding back one member's answer on its way to an admin app."""

import threading
from dataclasses import dataclass, field

import msgspec
from wires import Connection

from pocl_chaincode.calls import Call, read_call
from pocl_ledger.client.wire import Calls


@dataclass
class Held:
    signed: bytes
    call: Call
    organisation: str
    connection: Connection


@dataclass
class Hold:
    held: Held | None = None
    released: threading.Event = field(default_factory=threading.Event)


class Gate:
    def __init__(self):
        self._holds = {}
        self._lock = threading.Lock()

    def hold(self, kind, held=None):
        """Catch the next call of this kind, and each that its sender sends in its place."""
        self._holds[kind] = Hold(held)
        return self._holds[kind]

    def open(self):
        for hold in list(self._holds.values()):
            hold.released.set()

    def inspect(self, organisation, connection, head, body):
        if not head.startswith(b"POST /v1/calls "):
            return
        signed = msgspec.json.decode(body, type=Calls).calls[0]
        call = read_call(signed)
        with self._lock:
            hold = self._holds.get(call.kind)
            if hold is None or hold.released.is_set():
                return
            hold.held = hold.held or Held(signed, call, organisation, connection)
        if call.sender == hold.held.call.sender:
            hold.released.wait()
