"""Makes a limit on the memory in use a limit on the size of the process."""

import ctypes
import platform

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 2 << 20


def return_freed_memory() -> None:
    """From now on, large blocks go back to the system when they are freed.

    glibc would keep a freed body for the thread that read it, in up to eight heaps for each core.
    This holds for the whole process, where each large array would then cost a new mapping, so it
    is for the admin app, the one server that reads bodies from anyone.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
