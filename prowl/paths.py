"""This module says where a workspace is, and where it keeps things."""

import os
from pathlib import Path

from prowl.errors import ProwlError

ENVIRONMENT_VARIABLE = "PROWL_WORKSPACE"
CODE_VARIABLE = "PROWL_CODE_FOLDER"  # where `prowl up` was started, for the runs that Dagster launches
DEFAULT = "prowl-workspace"
DAGSTER_PORT, CONSOLE_PORT, PLAY_PORT = 3000, 3001, 3002
MARKER = "workspace.json"


def workspace_path(folder: str | os.PathLike[str] | None) -> Path:
    return Path(folder or os.environ.get(ENVIRONMENT_VARIABLE) or DEFAULT).expanduser().resolve()


def make_folder(workspace: Path) -> None:
    try:
        workspace.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ProwlError(f"The workspace can't be in {workspace}: {error.strerror}.") from None


def lock_path(workspace: Path) -> Path:
    return workspace / "run.lock"


def writers_lock_path(workspace: Path) -> Path:
    """Whoever stores objects without the run's lock shares this one, so that `prowl gc` leaves them alone."""
    return workspace / "writers.lock"


def imports_lock_path(workspace: Path) -> Path:
    return workspace / "imports.lock"


def log_path(workspace: Path, name: str) -> Path:
    return workspace / "logs" / f"{name}.log"
