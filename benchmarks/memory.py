"""Measures this process's memory."""

from __future__ import annotations

import ctypes
import gc
import threading
from collections.abc import Callable
from typing import Any

import psutil

MIB = 2**20


class _Mallinfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def in_use() -> int:
    """The bytes that are allocated. Without glibc, also those that the allocator merely keeps."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) if psutil.LINUX else None
    if mallinfo is None:
        return psutil.Process().memory_info().rss
    mallinfo.restype = _Mallinfo
    counts = mallinfo().counts
    return counts[4] + counts[7]  # hblkhd and uordblks.


def peak_rise(work: Callable[[], Any]) -> int:
    """The most bytes that `work` adds at any moment."""
    gc.collect()
    sizes, done = [in_use()], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(in_use())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(sizes) - sizes[0]
