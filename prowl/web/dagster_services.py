"""Runs Dagster as a deployment does: a code server, and a web server and a daemon that both connect to it."""

import fcntl
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from infra import services
from infra.errors import ServiceError
from infra.files import write_atomically
from infra.locks import open_lock
from prowl import paths
from prowl.errors import EXPECTED
from prowl.imports import ROOT
from prowl.operations import dagster_home
from prowl.workspace import Record

LOCATION = "pipelines.definitions"  # Dagster remembers which sensors are on by this name.
_START_TIMEOUT_S, _WATCH_S = 180, 1.0
_LOG = logging.getLogger(__name__)

Process = subprocess.Popen[bytes]


@contextmanager
def running(path: Path, home: Path, host: str, port: int, url: str, log: Path) -> Iterator[Process]:
    """Yields the web server once it answers at `url`. If either of the others ends, so does that one."""
    with ExitStack() as stack:
        # A folder that only this user can open keeps other accounts from the code server.
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prowl-")), "code")
        locations = {"load_from": [{"grpc_server": {"socket": str(socket), "location_name": LOCATION}}]}
        write_atomically(workspace_file := home / "workspace.yaml", json.dumps(locations).encode())
        env, times = _environment(path, home), _schedule_settings(path)

        def start(name: str, *arguments: object) -> Process:
            command = [sys.executable, "-m", *map(str, arguments)]
            return stack.enter_context(_supervised(command, home / f"{name}.lock", log, env))

        afterwards = stack.enter_context(ExitStack())  # This closes once the code server has ended, with its runs.
        code = start(
            *("code", "dagster", "code-server", "start", "--socket", socket),
            *("--module-name", LOCATION, "--working-directory", ROOT, "--location-name", LOCATION),
        )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not socket.exists():
            if code.poll() is not None or time.monotonic() > deadline:
                raise ServiceError(f"Dagster's code server didn't start. Its log is {log}.")
            time.sleep(0.05)
        web = start("web", "pipelines.webserver", "--host", host, "--port", port, "--workspace", workspace_file)
        services.wait_until_ready("Dagster", f"{url}/server_info", web, log, timeout_s=_START_TIMEOUT_S)
        stack.callback(_cancel_runs, home, afterwards)
        # The daemon comes last, because two processes can't both create the instance's tables.
        daemon = start("daemon", "dagster._daemon", "run", "--workspace", workspace_file)

        stopping = threading.Event()
        stack.callback(stopping.set)
        threading.Thread(target=_watch, args=(path, times, url, web, (code, daemon), stopping), daemon=True).start()
        yield web


@contextmanager
def _supervised(command: list[str], lock: Path, log: Path, env: Mapping[str, str]) -> Iterator[Process]:
    with open_lock(lock, fcntl.LOCK_SH) as needed:
        process = services.start_supervised(command, lock, log, env)
        try:
            yield process
        finally:
            needed.close()
            process.wait()


def _cancel_runs(home: Path, afterwards: ExitStack) -> None:
    """Finds the runs that will end with the code server, to record them as cancelled then. Queued ones stay queued."""
    from dagster import DagsterInstance, DagsterRunStatus, RunsFilter

    instance = afterwards.enter_context(DagsterInstance.from_config(str(home)))
    for run in instance.get_runs(RunsFilter(statuses=[DagsterRunStatus.STARTING, DagsterRunStatus.STARTED])):
        if run.remote_job_origin:  # A run of `prowl run` has none, and goes on.
            afterwards.callback(dagster_home.record_ctrl_c, instance, run.run_id)


def _environment(path: Path, home: Path) -> dict[str, str]:
    """Prowl's own folder leads the path, so that a user's `pipelines` or `agents` can't hide Prowl's."""
    folders = [ROOT, *map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))]
    return os.environ | {
        "DAGSTER_HOME": str(home),
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        paths.ENVIRONMENT_VARIABLE: str(path),
        paths.CODE_VARIABLE: str(Path.cwd()),
    }


def _watch(
    path: Path, times: object, url: str, web: Process, others: tuple[Process, ...], stopping: threading.Event
) -> None:
    """Reloads the definitions when the schedule's settings change, and ends the web server if another process ends."""
    while not stopping.wait(_WATCH_S):
        if any(process.poll() is not None for process in others):
            return web.terminate()
        if (now := _schedule_settings(path)) != times:
            times = now
            query = f'mutation {{reloadRepositoryLocation(repositoryLocationName: "{LOCATION}") {{__typename}}}}'
            body, headers = json.dumps({"query": query}).encode(), {"content-type": "application/json"}
            try:
                services.fetch(urllib.request.Request(f"{url}/graphql", body, headers), _START_TIMEOUT_S)
            except OSError as error:
                _LOG.warning("The schedule has changed. Reload the definitions in the Dagster UI. (%s)", error)


def _schedule_settings(path: Path) -> object:
    with suppress(*EXPECTED):
        if record := Record.read(path):
            return [record.settings.get("automation", {}).get(name) for name in ("cron", "timezone")]
    return [None, None]
