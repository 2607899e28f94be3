"""Settings of the interpreter for a process that decodes or writes batches."""

import ctypes
import gc
import platform
import sys

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune() -> None:
    # A writer needs the interpreter's lock after each round trip, and at the default would wait 5 ms
    # for another thread each time. A write batch's objects hold no cycles, so collect garbage seldom.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":  # or each thread keeps the largest buffers that it has ever freed
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**19)
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
