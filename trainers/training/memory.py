"""The host's memory in training: glibc's allocator, and oneDNN's caches of generated kernels."""

import ctypes
import os
import platform

# The numbers of two `mallopt` options, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
HAS_GLIBC = platform.libc_ver()[0] == "glibc"


def configure_memory() -> None:
    """Apply the process-wide settings. Call this before the first matrix product."""
    # torch caches each shape's oneDNN kernel on top of oneDNN's own cache, at half a megabyte each.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    # Stop glibc from returning each step's tensors to the kernel, only to fault them in again.
    if HAS_GLIBC:
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


def release_free_memory() -> None:
    """Return the heap's free pages to the kernel, before work that has other sizes of tensor.

    That work fits badly into the holes that are left, so the two peaks would add up.
    """
    if HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
