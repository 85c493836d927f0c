"""This module measures memory."""

from contextlib import suppress

import psutil


def megabytes(of: psutil.Process | None = None) -> float:
    """Returns the PSS of a process, by default this one, and all that it started.

    Where there is no PSS, it uses RSS.
    """
    total, own = 0, of or psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 2**20
