"""Runs a server for as long as anyone needs it: `python supervisor.py LOCK COMMAND...`.

Each user holds a shared lock on LOCK. This gets the exclusive one only when the last has gone,
however it went, and then ends the server's whole process group. It imports only the standard library.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time

_GRACE_S = 10


def supervise(lock_path: str, command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server = subprocess.Popen(command, start_new_session=True)
    with open(lock_path, "a") as lock:
        try:
            while server.poll() is None:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return 0
                time.sleep(0.05)
            return server.returncode
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_GRACE_S)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1], sys.argv[2:]))
