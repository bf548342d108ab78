"""Timing a command or a request under a label."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

POCL = str(Path(sys.executable).with_name("pocl"))


class Stopwatch:
    """A label that is timed several times gets the median."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._samples: dict[str, list[float]] = {}

    @property
    def seconds(self) -> dict[str, float]:
        return {label: statistics.median(each) for label, each in self._samples.items()}

    @contextmanager
    def timing(self, label: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        self._samples.setdefault(label, []).append(seconds)
        click.echo(f"{self._name}: {seconds:8.3f} s  {label}", err=True)

    def pocl(self, words: str, *more: object) -> str:
        """Only `words` go into the label."""
        with self.timing(f"pocl {words}"):
            return pocl(words, *more)


def pocl(words: str, *more: object) -> str:
    done = subprocess.run([POCL, *words.split(), *map(str, more)], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"pocl {words}: {(done.stdout + done.stderr)[-2000:]}")
    return done.stdout
