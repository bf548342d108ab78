"""Loaded by every Python node: pocl's clock is off by the seconds in `skew`, in the node's folder.

Libraries keep the true time. gRPC compares Python's clock with the system's, and on a host whose
clock is wrong those two agree.
"""

import sys
import time
from pathlib import Path

from google.protobuf.internal.well_known_types import Timestamp

_true_time_ns = time.time_ns


def _read_clock(caller):
    try:
        is_ours = caller.f_globals.get("__package__", "").startswith("pocl")
        return _true_time_ns() + (int(Path("skew").read_text()) * 10**9 if is_ours else 0)
    except (OSError, ValueError, AttributeError):
        return _true_time_ns()


time.time_ns = lambda: _read_clock(sys._getframe(1))
time.time = lambda: _read_clock(sys._getframe(1)) / 1e9
Timestamp.GetCurrentTime = lambda self: self.FromNanoseconds(_read_clock(sys._getframe(1)))
