"""Hands memory that a burst or the start has left behind back to Linux."""

import ctypes
import mmap
import re
import sys
import time
from functools import cache
from pathlib import Path

_APART, _next = 0.5, 0.0  # seconds of CPU time
_ARENA_MAX = -8  # from malloc.h
_READ_ONLY_LLVM = re.compile(rb"^(\w+)-(\w+) r-.p [^\n]*libllvmlite[^\n]*$.*?^Anonymous: +(\d+)", re.M | re.S)


def share_arenas() -> None:
    """Before threads start. The C library would give each its own, and keep what is free in each."""
    if sys.platform == "linux" and hasattr(c := ctypes.CDLL(None), "mallopt"):
        c.mallopt(_ARENA_MAX, 1)


def give_back() -> None:
    """Each run of a process calls it often. It acts once the process has worked for a while."""
    global _next
    if sys.platform == "linux" and time.process_time() > _next:
        _next = time.process_time() + _APART
        c = ctypes.CDLL(None)
        if hasattr(c, "malloc_trim"):
            c.malloc_trim(0)
        for start, end in _pages_of_llvm():
            c.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


@cache
def _pages_of_llvm() -> list[tuple[int, int]]:
    """Its 70 MB serve only to load a kernel. Those that were never written are read again if need be."""
    found = _READ_ONLY_LLVM.findall(Path("/proc/self/smaps").read_bytes())
    return [(int(start, 16), int(end, 16)) for start, end, written in found if not int(written)]
