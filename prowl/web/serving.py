"""`prowl up` serves the Dagster UI and daemon, the console and the workspace's MinIO."""

import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from infra.conda import find_program
from infra.locks import exclusive
from infra.minio_server import local_minio
from infra.ports import LOOPBACK
from prowl import paths
from prowl.config.schema import IN_MEMORY
from prowl.errors import ProwlError
from prowl.operations import dagster_home
from prowl.progress import to_stderr
from prowl.web import dagster_services
from prowl.web.console.guard import is_loopback
from prowl.workspace import Record

TOKEN_VARIABLE = "PROWL_CONSOLE_TOKEN"
HOST_VARIABLE = "PROWL_PUBLIC_HOST"  # This names a server that listens everywhere, in links.
_EVERYWHERE = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Served:
    """`dagster` is the web server's process, which ends if any part of Dagster does."""

    addresses: dict[str, str]
    dagster: subprocess.Popen[bytes]
    log: Path


@contextmanager
def serve(path: Path, port: int, console_host: str, console_port: int, host: str = LOOPBACK) -> Iterator[Served]:
    """Everything stops when this ends, or when its process is killed."""
    paths.make_folder(path)
    record, home, log = Record.read(path), dagster_home.prepare(path), paths.log_path(path, "dagster")
    if record and record.settings["world"]["name"].startswith(IN_MEMORY):
        to_stderr("This world can't be imported, so Dagster will refuse to run its cycles. Use prowl.train for those.")
    with ExitStack() as stack:
        stack.enter_context(exclusive(home / "up.lock", f"`prowl up` is already serving {path}"))
        listener = stack.enter_context(listen(console_host, console_port, "--console-port"))
        with listen(host, port, "--port") as probe:
            port = probe.getsockname()[1]
        console_url = url_of(console_host, listener.getsockname()[1])
        addresses = {"Dagster UI": url_of(host, port), "Console": console_url}
        if record.store == "minio" if record else find_program("minio"):
            addresses["MinIO (S3)"] = stack.enter_context(local_minio(path / "minio")).endpoint
        dagster_home.remember_console(path, console_url)

        from prowl.web.console.app import create_app, serving

        token, fragment = token_for(console_host)
        addresses["Console"] += f"/{fragment}" if fragment else ""
        app = create_app(path, stack.enter_context(ExitStack()), token, addresses["Dagster UI"])
        stack.enter_context(serving(app, listener))
        own_url = url_of(LOOPBACK if host in _EVERYWHERE else host, port)
        dagster = stack.enter_context(dagster_services.running(path, home, host, port, own_url, log))
        yield Served(addresses, dagster, log)


def token_for(host: str, variable: str = TOKEN_VARIABLE) -> tuple[str | None, str]:
    """Returns the token, and the fragment of a link that carries it. The user's own token is never printed."""
    if (token := os.environ.get(variable) or None) or is_loopback(host):
        return token, ""
    token = secrets.token_urlsafe(24)
    return token, f"#token={token}"


def listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ProwlError(
            f"Port {port} of {host} can't be used: {os.strerror(error.errno or 0)}. Choose another with {option}."
        ) from None


def url_of(host: str, port: int) -> str:
    public = os.environ.get(HOST_VARIABLE) or socket.gethostname()
    name = public if host in _EVERYWHERE else f"[{host}]" if ":" in host else host
    return f"http://{name}:{port}"
