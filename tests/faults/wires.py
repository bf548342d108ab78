"""Loopback relays in front of each admin app and each peer, which can be held up and cut."""

import re
import socket
import threading
from contextlib import suppress

from pocl_ledger.client.addresses import split_address


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Connection:
    def __init__(self, near, far):
        self.near, self.far = near, far
        self.forgotten = False
        """Nothing passes, and neither end is told."""
        self.loses_reply = False
        self.lost_reply = None
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        for end in (self.near, self.far):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Wire:
    """With `inspect` it carries HTTP, and shows it each request before passing that on."""

    def __init__(self, target, inspect=None):
        self._target = split_address(str(target))
        self._inspect = inspect
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = set()
        self.flowing = threading.Event()
        self.flowing.set()
        in_background(self._accept)

    def cut(self):
        """Answers with the number of connections that it broke."""
        return len([connection.cut() for connection in list(self.connections)])

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                in_background(self._relay, self._listener.accept()[0])

    def _relay(self, near):
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            connection = Connection(near, far)
            self.connections.add(connection)
            replies = in_background(self._carry_replies, connection)
            try:
                for data in self._requests(connection) if self._inspect else _pieces(near):
                    self.flowing.wait()
                    if not connection.forgotten:
                        far.sendall(data)
            finally:
                self.connections.discard(connection)
                connection.cut()
                replies.join()

    def _carry_replies(self, connection):
        with suppress(OSError):
            for data in _pieces(connection.far):
                if connection.loses_reply:
                    connection.lost_reply = data
                    break
                if not connection.forgotten:
                    connection.near.sendall(data)
        if not connection.forgotten:
            connection.cut()

    def _requests(self, connection):
        with connection.near.makefile("rb") as stream:
            while head := stream.readline():
                while (line := stream.readline()).strip():
                    head += line
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = stream.read(int(length[1])) if length else b""
                if not line or (length and len(body) < int(length[1])):
                    return
                self._inspect(connection, head, body)
                yield head + line + body


def _pieces(end):
    return iter(lambda: end.recv(1 << 16), b"")
