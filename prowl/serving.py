"""`prowl up`: the Dagster UI and daemon, and the workspace's MinIO."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from infra import services
from infra.locks import exclusive, open_lock
from infra.minio_server import local_minio
from infra.ports import LOOPBACK, bindable_port
from prowl import dagster_home, paths
from prowl.errors import ProwlError
from prowl.imports import ROOT
from prowl.workspace import Record


@dataclass(frozen=True)
class Served:
    addresses: dict[str, str]
    dagster: subprocess.Popen[bytes]
    log: Path


@contextmanager
def serve(path: Path, port: int) -> Iterator[Served]:
    """Everything stops when this ends, or when its process is killed."""
    paths.make_folder(path)
    record, home, log = Record.read(path), dagster_home.prepare(path), paths.log_path(path, "dagster")
    with ExitStack() as stack:
        stack.enter_context(exclusive(home / "up.lock", f"`prowl up` is already serving {path}"))
        try:
            port = bindable_port(port)
        except OSError as error:
            raise ProwlError(f"Port {port} can't be used: {error.strerror}. Choose another with --port.") from None
        addresses = {"Dagster UI": f"http://{LOOPBACK}:{port}"}
        if record and record.store == "minio":
            addresses["MinIO (S3)"] = stack.enter_context(local_minio(path / "minio")).endpoint

        env = os.environ | {"DAGSTER_HOME": str(home), paths.ENVIRONMENT_VARIABLE: str(path)}
        command = [sys.executable, "-m", "dagster", "dev", "--host", LOOPBACK, "--port", str(port)]
        command += ["--module-name", "pipelines.definitions", "--working-directory", str(ROOT)]
        needed = open_lock(home / "users.lock", fcntl.LOCK_SH)
        dagster = services.start_kept(command, home / "users.lock", log, env)
        stack.callback(dagster.wait)
        stack.callback(needed.close)
        services.wait_until_ready("Dagster", f"{addresses['Dagster UI']}/server_info", dagster, log, timeout_s=180)
        yield Served(addresses, dagster, log)
