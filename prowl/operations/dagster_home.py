"""Each workspace has a Dagster instance of its own."""

from pathlib import Path

from infra.files import write_atomically
from infra.ports import LOOPBACK
from prowl.paths import CONSOLE_PORT

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
run_queue:
  dequeue_interval_seconds: 1
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def remember_console(workspace: Path, url: str) -> None:
    write_atomically(workspace / "dagster" / "console.url", url.encode())


def console_url(workspace: Path) -> str:
    """Returns where the console was last served, for links from Dagster."""
    file = workspace / "dagster" / "console.url"
    return file.read_text() if file.exists() else f"http://{LOOPBACK}:{CONSOLE_PORT}"


def prepare(workspace: Path) -> Path:
    """Writes `dagster.yaml` once. After that it is the user's to edit."""
    home = workspace / "dagster"
    if not (home / "dagster.yaml").exists():
        write_atomically(home / "dagster.yaml", _SETTINGS.encode())
    return home
