"""A workspace's own MinIO listens on loopback. Commands share it, and it stops when the last of them ends."""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from infra.conda import find_program
from infra.errors import InfraError
from infra.files import write_atomically
from infra.locks import open_lock
from infra.ports import LOOPBACK, bindable_port
from infra.services import answers, start_supervised, wait_until_ready

_RESERVE, _RESERVE_BYTES = "reserved-space", 2**18


@dataclass(frozen=True)
class MinioAccess:
    endpoint: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)


def require_binary() -> Path:
    binary = find_program("minio")
    if binary is None:
        raise InfraError(
            "This store needs the MinIO server. Install it with `python -P -m infra.conda`, or put `minio` on the PATH."
        )
    return binary


@contextmanager
def local_minio(folder: Path) -> Iterator[MinioAccess]:
    folder = folder.resolve()
    started = None
    try:
        with open_lock(folder / "users.lock", fcntl.LOCK_SH):
            with open_lock(folder / "start.lock", fcntl.LOCK_EX):
                access = _running(folder)
                if access is None:
                    access, started = _start(folder)
            yield access
    finally:
        if started:
            with suppress(subprocess.TimeoutExpired):  # it lives on while another command uses it
                started.wait(1)
            _reserve_space(folder)


def _running(folder: Path) -> MinioAccess | None:
    """Returns the recorded server if it is up and is this folder's. A copied workspace has the original's record."""
    with suppress(FileNotFoundError):
        record = json.loads((folder / "access.json").read_text())
        pid, place = record.pop("keeper"), record.pop("folder")  # "keeper" is the supervisor's id.
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, 0)
            if place == str(folder) and answers(f"{record['endpoint']}/minio/health/live"):
                return MinioAccess(**record)
    return None


def _start(folder: Path) -> tuple[MinioAccess, subprocess.Popen[bytes]]:
    """Starts the server with fresh credentials, which only the workspace's owner can read."""
    for name in (_RESERVE, "access.json"):  # This makes room on a full disk.
        (folder / name).unlink(missing_ok=True)
    address = f"{LOOPBACK}:{bindable_port()}"
    access = MinioAccess(f"http://{address}", secrets.token_hex(10), secrets.token_hex(20))
    env = {key: value for key, value in os.environ.items() if not key.startswith("MINIO_")} | {
        "MINIO_ROOT_USER": access.access_key,
        "MINIO_ROOT_PASSWORD": access.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [str(require_binary()), "server", "--quiet", "--anonymous", "--address", address]
    command += ["--certs-dir", str(folder / "certs"), str(folder / "data")]
    log = folder / "minio.log"
    process = start_supervised(command, folder / "users.lock", log, env)
    wait_until_ready("MinIO", f"{access.endpoint}/minio/health/cluster", process, log, timeout_s=60)
    record = asdict(access) | {"keeper": process.pid, "folder": str(folder)}
    write_atomically(folder / "access.json", json.dumps(record).encode(), private=True)
    if shutil.disk_usage(folder).free > 4 * _RESERVE_BYTES:
        _reserve_space(folder)
    return access, process


def _reserve_space(folder: Path) -> None:
    """Holds some space for the next start, as MinIO can't start on a full disk, where `prowl gc` needs it most."""
    if not (folder / _RESERVE).exists():
        with suppress(OSError):
            (folder / _RESERVE).write_bytes(os.urandom(_RESERVE_BYTES))
