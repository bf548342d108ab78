"""Named processes that can be found again by whoever holds their folder.

Each process inherits a lock on the file that holds its id. So it runs exactly while that file is
locked, and an id that the system has since given to another process is never signalled.
"""

import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pocl_network.errors import NetworkError
from pocl_network.runtimes.logs import read_log

_GRACE_SECONDS = 10


class Supervisor:
    """Starts, finds and stops processes. They join `group`, or else outlive the terminal."""

    def __init__(self, folder: Path, group: int | None = None) -> None:
        self._folder = folder
        self._group = group
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def pid(self, name: str) -> int | None:
        """None unless it is running."""
        with suppress(FileNotFoundError), self._pid_file(name).open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                text = file.read()  # Empty for a moment, while it starts.
                return int(text) if text else None
        return None

    def running(self) -> list[str]:
        names = sorted(file.stem for file in self._folder.glob("pids/*.pid"))
        return [name for name in names if self.pid(name)]

    def stop(self, names: Iterable[str], *, kill: bool = False) -> None:
        """Returns once they are gone. With `kill` they get no chance to finish anything."""
        names = list(names)
        for sign in (signal.SIGKILL,) if kill else (signal.SIGTERM, signal.SIGKILL):
            for pid in filter(None, map(self.pid, names)):
                with suppress(ProcessLookupError):
                    os.kill(pid, sign)
            deadline = time.monotonic() + _GRACE_SECONDS
            while any(map(self.pid, names)) and time.monotonic() < deadline:
                time.sleep(0.01)
        for name in names:
            if child := self._children.pop(name, None):
                child.kill()
                child.wait()

    def check(self, names: Iterable[str]) -> None:
        """Raise if one of these has ended."""
        for name in names:
            if not self.pid(name):
                last = b"".join(read_log(self.log(name), 5)).decode(errors="replace").strip()
                raise NetworkError(f"{name} has stopped. {self.log(name)} ends with:\n{last}")

    def start(
        self, name: str, arguments: Sequence[str], folder: Path, environment: Mapping[str, str]
    ) -> None:
        if self.pid(name):
            return
        for path in (self._pid_file(name), self.log(name)):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._pid_file(name).unlink(missing_ok=True)
        with self._pid_file(name).open("xb") as lock, self.log(name).open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                child = self._children[name] = subprocess.Popen(
                    arguments,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    process_group=self._group,
                    start_new_session=self._group is None,
                )
            except OSError as error:
                raise NetworkError(f"cannot start {name}: {error}") from None
            lock.write(b"%d" % child.pid)

    def _pid_file(self, name: str) -> Path:
        return self._folder / "pids" / f"{name}.pid"


@contextmanager
def mortal_group() -> Iterator[int]:
    """A process group that is killed when this block is left, or this process dies in any way.

    Its leader waits on a pipe that only we hold open.
    """
    script = "read line; kill -KILL 0"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid
