"""How long a server waits for a caller, and how much of it strangers may hold.

Every request is a stranger's until the app trusts it, so members share addresses with strangers.
Room is therefore made by cutting off the slowest, and the newest is refused only if none is slow.
"""

import errno
import ipaddress
import logging
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

log = logging.getLogger(__name__)

STRANGER_PACE = 16 << 10
MEMBER_PACE = 1 << 10
"""The bytes that earn a caller one more second."""

MAX_CONNECTIONS = 512
MAX_HELD_BYTES = 64 << 20
"""These two are for the strangers of one address."""
ALL_ADDRESSES = 2
"""All addresses together may have this many times as much."""

_BLOCK = 64 << 10
"""Memory is counted in whole blocks, so that a small request never lacks room."""


def group_address(address: str) -> str:
    """The address that limits count by. One IPv6 host can send from a whole /64."""
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv4Address):
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Address(int(parsed) >> 64 << 64))


class Caller:
    """The far end of one connection. All reading and writing goes through here.

    It has `patience` seconds. Waiting for it spends them, and the bytes that it moves earn them
    back, but never more than it began with. The time that the app takes costs it nothing.
    """

    def __init__(self, sock: socket.socket, patience: float, strangers: "Strangers") -> None:
        self.address = ""
        self.held = 0
        self.deadline: float | None = None
        """When its patience ends, while the server waits for it."""
        self._socket = sock
        self._patience = self._left = patience
        self._strangers = strangers
        self._trusted = self._cut = False

    def begin(self, address: str) -> bool:
        """Start a request, if there is room for one."""
        with self._strangers.lock:
            self.address, self.held, self.deadline = address, 0, None
            self._left, self._trusted = self._patience, False
            return not self._cut and self._strangers.admit(self)

    def rest(self) -> None:
        """Between two requests it holds only its connection."""
        self.held, self.deadline = 0, time.monotonic() + self._patience

    def trust(self) -> None:
        """Count it as a stranger no more, until its next request."""
        self._trusted = True
        self._strangers.forget(self)

    def hold(self, size: int) -> bool:
        """Count memory that the request takes until it ends, if there is room for it."""
        before, self.held = self.held, self.held + size
        if self._trusted or before // _BLOCK == self.held // _BLOCK or self._strangers.fit(self):
            return True
        self.held = before
        return False

    def read_into(self, buffer: memoryview) -> int:
        with self.waiting():
            size = self._socket.recv_into(buffer)
        self._earn(size)
        if not self.hold(size):
            self.cut_off()
        self._check()
        return size

    def write(self, data: bytes) -> None:
        if not self.hold(len(data)):
            self.cut_off()
        rest = memoryview(data)
        while rest:
            with self.waiting():
                size = self._socket.send(rest)
            self._earn(size)
            rest = rest[size:]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around one use of the socket. Only meanwhile can another request have it cut off."""
        if self._left <= 0:
            self.cut_off()
        self._check()
        self._socket.settimeout(self._left)
        self.deadline = deadline = time.monotonic() + self._left
        try:
            yield
        except OSError as error:
            # Cheroot would log a traceback for most of these, at any stranger's wish.
            log.debug("lost the connection with %s: %s", self.address, error)
            self.cut_off()
        finally:
            with self._strangers.lock:
                self.deadline, self._left = None, deadline - time.monotonic()
            self._check()

    def cut_off(self) -> None:
        """Wake the thread that waits for it, which then closes the socket."""
        self._cut = True
        self._strangers.forget(self)
        with suppress(OSError):
            # Otherwise the kernel would go on offering it what it has not read.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            # A TLS socket's own `shutdown` drops the TLS state under the thread that uses it.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _earn(self, size: int) -> None:
        pace = MEMBER_PACE if self._trusted else STRANGER_PACE
        self._left = min(self._patience, self._left + size / pace)

    def _check(self) -> None:
        if self._cut:
            raise ConnectionResetError(errno.ECONNRESET, "the caller was cut off")


class Strangers:
    """The callers of one server whom its app has not trusted."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._callers: set[Caller] = set()

    def admit(self, caller: Caller) -> bool:
        with self.lock:
            self._callers.add(caller)
            return self._make_room(caller, lambda _: 1, MAX_CONNECTIONS)

    def fit(self, caller: Caller) -> bool:
        with self.lock:
            return self._make_room(
                caller, lambda each: each.held // _BLOCK, MAX_HELD_BYTES // _BLOCK
            )

    def forget(self, caller: Caller) -> None:
        with self.lock:
            self._callers.discard(caller)

    def _make_room(self, caller: Caller, measure: Callable[[Caller], int], limit: int) -> bool:
        """Cut off others until the caller's address, and all addresses, are within their limits.

        The first to go is the one nearest its deadline, from the address that uses most. Those
        that the app is working for stay, since cutting them off would free nothing. A caller that
        is too large by itself may go on when it is alone, or it could never be served.
        """
        while True:
            users = {each: size for each in self._callers if (size := measure(each))}
            used: Counter[str] = Counter()
            for each, size in users.items():
                used[each.address] += size
            crowded = used[caller.address] > limit
            if len(users) == 1 or not (crowded or used.total() > ALL_ADDRESSES * limit):
                return True
            slow = {
                each: (-used[each.address], deadline)
                for each in users
                if (deadline := each.deadline) and (each.address == caller.address or not crowded)
            }
            if not slow:
                return False
            min(slow, key=slow.__getitem__).cut_off()
