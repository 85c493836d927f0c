"""The kernel releases a file lock when its holder dies, so none is ever stale."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from infra.errors import Busy

_TRIES = 10
_held: set[tuple[Path, int]] = set()


def open_lock(path: Path, mode: int) -> IO[str]:
    """Waits for the lock, which lasts until the file is closed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a+")
    try:
        fcntl.flock(file, mode)
    except BaseException:
        file.close()
        raise
    return file


def is_held(path: Path) -> bool:
    try:
        open_lock(path, fcntl.LOCK_SH | fcntl.LOCK_NB).close()
    except BlockingIOError:
        return True
    return False


@contextmanager
def exclusive(path: Path, busy_message: str) -> Iterator[None]:
    """Refuses if another holds the lock. The holder's own thread may enter again."""
    key = (path.resolve(), threading.get_ident())
    if key in _held:
        yield
        return
    for _ in range(_TRIES):  # `is_held` takes the lock for an instant
        with suppress(BlockingIOError):
            file = open_lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        time.sleep(0.02)
    else:
        raise Busy(f"{busy_message} (process {path.read_text().strip() or 'unknown'}).")
    with file:
        file.truncate(0)
        with suppress(OSError):  # The id is only for messages, and `prowl gc` needs this lock on a full disk.
            os.write(file.fileno(), f"{os.getpid()}\n".encode())
        _held.add(key)
        try:
            yield
        finally:
            _held.discard(key)
