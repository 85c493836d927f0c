"""Each workspace has a Dagster instance of its own."""

from pathlib import Path
from typing import TYPE_CHECKING

from infra.files import write_atomically
from infra.ports import LOOPBACK
from prowl.paths import CONSOLE_PORT

if TYPE_CHECKING:
    from dagster import DagsterInstance

CAUSE_TAG = "prowl/cancelled_by"  # This says why a run was cancelled, if it wasn't terminated in the UI.
REFUSAL, BUDGET, CTRL_C = "refusal", "budget", "ctrl_c"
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


def record_ctrl_c(instance: "DagsterInstance", run_id: str) -> None:
    """Ends an interrupted run as cancelled. Dagster would take it for failed, or leave it as started."""
    if (run := instance.get_run_by_id(run_id)) and not run.is_success:
        instance.add_run_tags(run_id, {CAUSE_TAG: CTRL_C})
        instance.report_run_canceled(run, "Prowl was stopped. The next run resumes this work.")


def prepare(workspace: Path) -> Path:
    """Writes `dagster.yaml` once. After that it is the user's to edit."""
    home = workspace / "dagster"
    if not (home / "dagster.yaml").exists():
        write_atomically(home / "dagster.yaml", _SETTINGS.encode())
    return home
