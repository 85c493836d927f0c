"""A workspace's Dagster instance."""

from pathlib import Path

from infra.files import write_atomically

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
concurrency:
  runs:
    max_concurrent_runs: 1
"""


def prepare(workspace: Path) -> Path:
    """Writes `dagster.yaml` once. After that it is the user's to edit."""
    home = workspace / "dagster"
    if not (home / "dagster.yaml").exists():
        write_atomically(home / "dagster.yaml", _SETTINGS.encode())
    return home
