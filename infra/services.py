"""A local server that is started here never outlives its users."""

import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path

from infra import supervisor
from infra.errors import ServiceError

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_supervised(
    command: Sequence[str], users_lock: Path, log: Path, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """Starts a server in the log's folder. The caller must already hold a shared lock on `users_lock`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-I", supervisor.__file__, str(users_lock), *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            cwd=log.parent,
            start_new_session=True,
        )


def fetch(url: str | urllib.request.Request, timeout_s: float = 30) -> bytes:
    """Reads from a local server, and so ignores any proxy."""
    with _DIRECT.open(url, timeout=timeout_s) as response:
        return response.read()


def answers(url: str) -> bool:
    try:
        fetch(url, timeout_s=2)
        return True
    except OSError:
        return False


def wait_until_ready(name: str, url: str, process: subprocess.Popen[bytes], log: Path, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not answers(url):
        if process.poll() is not None or time.monotonic() > deadline:
            process.terminate()
            raise ServiceError(f"{name} didn't start. Its log is {log}.")
        time.sleep(0.05)
