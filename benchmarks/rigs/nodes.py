"""These nodes form a Ray cluster on this machine, each in a working folder of its own."""

import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.rigs import mounts
from benchmarks.rigs.server import Server
from infra.ports import LOOPBACK, bindable_port

_STARTED = "Ray runtime started"


class _Node(Server):
    address: str
    token: str
    _starts = 0

    def client_settings(self) -> dict[str, str]:
        return {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback
        }

    def settings(self) -> Mapping[str, str]:
        return self.client_settings() | {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"}

    def ready(self) -> bool:
        return (self.folder / "server.log").read_text(errors="replace").count(_STARTED) >= self._starts

    def _ray_start(self, cpus: int) -> list[str]:
        self._starts += 1
        free = ["--min-worker-port=0", "--max-worker-port=0", f"--dashboard-agent-listen-port={bindable_port()}"]
        sizes = [f"--num-cpus={cpus}", f"--object-store-memory={2**28}"]
        ray = [sys.executable, "-m", "benchmarks.rigs.loopback_ray"]
        return [*ray, "start", "--block", f"--node-ip-address={LOOPBACK}", *sizes, *free]


class Head(_Node):
    """The head offers no CPU, so all work goes to the other nodes."""

    name = "Ray's head"

    def __init__(self) -> None:
        super().__init__()
        self._port, self.token = bindable_port(), secrets.token_hex(32)
        self.address = f"{LOOPBACK}:{self._port}"

    def command(self) -> Sequence[str]:
        options = [f"--port={self._port}", f"--temp-dir={self.folder / 'ray'}", "--include-dashboard=false"]
        return [*self._ray_start(0), "--head", *options]


class WorkerNode(_Node):
    name = "A Ray node"

    def __init__(self, head: Head, cpus: int, hidden: Path) -> None:
        """Where the system allows, the node can't see the `hidden` folder."""
        super().__init__()
        self.address, self.token, self._cpus, self._hidden = head.address, head.token, cpus, hidden

    def command(self) -> Sequence[str]:
        blind = mounts.covering(self._hidden) if mounts.possible() else []
        return [*blind, *self._ray_start(self._cpus), f"--address={self.address}"]
