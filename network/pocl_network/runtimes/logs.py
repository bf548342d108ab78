"""Reading the logs of several nodes as one."""

import itertools
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

_LONG_LINE = 4_096


def read_log(path: Path, lines: int, *, follow: bool = False) -> Iterator[bytes]:
    """A file's last lines, and with `follow` all that is added to it."""
    if not path.exists():
        return
    with path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - (lines + 1) * _LONG_LINE))
        yield from deque(log, lines)
        while follow:
            yield log.read()
            time.sleep(0.1)


def merge_logs(logs: Mapping[str, Iterator[bytes]], *, follow: bool) -> Iterator[tuple[str, str]]:
    """Each line with its node's name: log after log, or with `follow` as they come."""
    sources = [zip(itertools.repeat(name), _lines(log)) for name, log in logs.items()]
    if not follow:
        yield from itertools.chain(*sources)
        return
    arrivals: queue.Queue[tuple[str, str] | Exception | None] = queue.Queue(1_000)

    def relay(source: Iterator[tuple[str, str]]) -> None:
        try:
            for line in source:
                arrivals.put(line)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    for source in sources:
        threading.Thread(target=relay, args=(source,), daemon=True).start()
    for _ in sources:
        for arrival in iter(arrivals.get, None):
            if isinstance(arrival, Exception):
                raise arrival
            yield arrival


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)
    if rest:
        yield rest.decode(errors="replace")
