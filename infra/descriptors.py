"""Sending standard output elsewhere, including what native code and child processes write."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import TextIO


def flush_native() -> None:
    """Writes out what the C library has buffered, which would otherwise appear when the process ends."""
    ctypes.CDLL(None).fflush(None)


@contextmanager
def stdout_to(descriptor: int, stream: TextIO) -> Iterator[None]:
    """Inside, Python's prints go to `stream`, and all other standard output goes to `descriptor`."""
    sys.stdout.flush()
    flush_native()
    saved = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        with redirect_stdout(stream):
            yield
    finally:
        flush_native()
        os.dup2(saved, 1)
        os.close(saved)


def stdout_to_stderr() -> AbstractContextManager[None]:
    """Keeps a simulator's prints out of a command's own output."""
    return stdout_to(2, sys.stderr)
