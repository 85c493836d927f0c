"""A server here can be killed and started again, and never outlives this process."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

from infra.conda import find_program
from infra.errors import InfraError, ServiceError
from infra.locks import open_lock
from infra.services import start_supervised

FOLDER_PREFIX = "prowl-server-"
_START_S = 120


def program(name: str) -> str:
    if found := find_program(name):
        return str(found)
    raise InfraError(f"This needs the program `{name}`. Install it with `python -P -m infra.conda --all`.")


class Server:
    """Use it in a `with`. Its files are in a temporary folder of its own."""

    name: str

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
        self._supervisor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            stack.enter_context(open_lock(self.folder / "users.lock", fcntl.LOCK_SH))
            stack.callback(self.kill)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def start(self) -> None:
        log, deadline = self.folder / "server.log", time.monotonic() + _START_S
        self._supervisor = start_supervised(
            self.command(), self.folder / "users.lock", log, os.environ | self.settings()
        )
        while not self.ready():
            if self._supervisor.poll() is not None or time.monotonic() > deadline:
                raise ServiceError(f"{self.name} didn't start: {log.read_text(errors='replace')[-500:]}")
            time.sleep(0.1)

    def kill(self) -> None:
        """Kills the server with no warning, as when its machine is lost."""
        if self._supervisor and self._supervisor.poll() is None:
            processes = psutil.Process(self._supervisor.pid).children(recursive=True)
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            self._supervisor.wait()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    while process.status() != psutil.STATUS_ZOMBIE:
                        time.sleep(0.02)

    def command(self) -> Sequence[str]:
        raise NotImplementedError

    def settings(self) -> Mapping[str, str]:
        """Returns the server's own environment variables."""
        return {}

    def ready(self) -> bool:
        raise NotImplementedError
