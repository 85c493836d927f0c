"""Stops glibc from handing freed tensors back to the kernel.

By default each tensor over 128 KiB is a fresh mapping, and faulting its pages in can take longer
than the arithmetic on it. The change can't be undone, so only Prowl's own processes make it, and never a user's.
"""

import ctypes
import os
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_KEEP_BYTES, _LARGE_BYTES = 512 * 2**20, 32 * 2**20


def keep_freed_memory() -> None:
    """Applies to this process and those that it starts. It does nothing where the C library isn't glibc."""
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(_KEEP_BYTES))
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(_LARGE_BYTES))
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_TRIM_THRESHOLD, _KEEP_BYTES)
        libc.mallopt(_MMAP_THRESHOLD, _LARGE_BYTES)
