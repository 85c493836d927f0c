"""This module describes the hardware that a figure was measured on, and measures memory."""

import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil
import torch

_MEMORY_EVERY_S = 1.0


@dataclass
class Peak:
    megabytes: float


def describe() -> dict[str, Any]:
    return {
        "cpus": os.cpu_count(),
        "architecture": platform.machine(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": torch.__version__,
    }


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


@contextmanager
def peak_memory() -> Iterator[Peak]:
    peak, over = Peak(megabytes()), threading.Event()

    def watch() -> None:
        while not over.wait(_MEMORY_EVERY_S):
            peak.megabytes = max(peak.megabytes, megabytes())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        over.set()
        watcher.join()
