"""This benchmark loads live play over loopback. This process is the server, and the clients are another."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import typer

from benchmarks.common.machine import megabytes
from benchmarks.common.reports import emit_figures
from infra.errors import ServiceError
from infra.ports import LOOPBACK
from prowl import paths
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.cli.playing import train_missing
from prowl.imports import ROOT
from prowl.progress import Progress, ProgressLines, to_stderr
from prowl.web.console.app import create_app, serving
from prowl.web.play.options import MAX_RATE, MAX_SEATS, PlayOptions

_SAMPLE_S = 5.0


@dataclass(frozen=True)
class _Load:
    clients: list[dict[str, Any]]
    megabytes: list[float]
    cores: float  # the server's

    @property
    def rate(self) -> float:
        """This is the rate that the worst-served client got."""
        return min(client["frames_per_s"] for client in self.clients)

    def percentile(self, name: str, share: float) -> float:
        return float(np.percentile([value for client in self.clients for value in client[name]], share))


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    clients: Annotated[int, typer.Option(min=1, max=MAX_SEATS, help="Seats that simulated people take.")] = 4,
    seconds: Annotated[float, typer.Option(min=1, max=86_400, help="How long they play.")] = 300,
    rate: Annotated[float, typer.Option(min=1, max=MAX_RATE, help="Ticks a second to ask for.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Live play's tick rate, delay, memory and cost."""
    path = paths.workspace_path(workspace)
    train_missing(path, preset, overrides, renderer=True)
    figures = measure(path, clients, seconds, rate, ProgressLines(to_stderr, 30))
    emit_figures("serve", figures, as_json)


def measure(path: Path, clients: int, seconds: float, rate: float, progress: Progress) -> dict[str, float]:
    """After the main load, every seat is taken for a tenth as long."""
    with ExitStack() as stack, socket.create_server((LOOPBACK, 0)) as listener:
        app = create_app(path, stack, play=PlayOptions(rate), play_only=True)
        participants = len(app.state.rooms.room().spec.participants)
        with serving(app, listener):
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            some, everyone = _load(url, clients, seconds, progress), _load(url, MAX_SEATS, seconds / 10, progress)
    fifth = max(1, len(some.megabytes) // 5)
    return {
        "ticks_per_s": some.rate,
        "p95_ms": 1000 * some.percentile("delays", 95),
        "median_ms": 1000 * some.percentile("delays", 50),
        "tick_ms": some.percentile("tick_ms", 50),
        "clients": len(some.clients),
        "agents": participants - len(some.clients),
        "generated": float(some.clients[0]["generated"]),
        "megabytes_first_fifth": float(np.mean(some.megabytes[:fifth])),
        "megabytes_last_fifth": float(np.mean(some.megabytes[-fifth:])),
        "core_seconds_per_participant_hour": 3600 * some.cores / participants,
        "all_views": len(everyone.clients),
        "all_views_ticks_per_s": everyone.rate,
        "all_views_p95_ms": 1000 * everyone.percentile("delays", 95),
        "all_views_tick_ms": everyone.percentile("tick_ms", 50),
    }


def _load(url: str, clients: int, seconds: float, progress: Progress) -> _Load:
    command = [sys.executable, "-m", "benchmarks.serve.play_clients", url, str(clients), str(seconds)]
    memory: list[float] = []
    started, used = time.monotonic(), _cpu_seconds()
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output, cwd=ROOT) as process:
        while process.poll() is None:
            progress(f"Seconds with {clients} clients", int(time.monotonic() - started), round(seconds))
            try:
                process.wait(min(_SAMPLE_S, seconds / 2))
            except subprocess.TimeoutExpired:
                memory.append(megabytes())
        cores = (_cpu_seconds() - used) / (time.monotonic() - started)
        if process.returncode:
            raise ServiceError("The benchmark's clients failed.")
        output.seek(0)
        return _Load(json.load(output), memory or [megabytes()], cores)


def _cpu_seconds() -> float:
    return sum(psutil.Process().cpu_times()[:2])
