"""The runtimes, and which of them a home's network runs on."""

from pathlib import Path

from pocl_network.runtimes import Runtime
from pocl_network.runtimes.containers import ContainerRuntime
from pocl_network.runtimes.processes import ProcessRuntime

RUNTIMES: tuple[type[Runtime], ...] = (ContainerRuntime, ProcessRuntime)


def find_runtime(home: Path) -> Runtime:
    """A home without a network gets processes."""
    runtime = next((each for each in RUNTIMES if each.runs_from(home)), ProcessRuntime)
    return runtime(home)
