"""Tags each Dagster run with its workspace, cycle and process, and tells a live run from one that was killed."""

import fcntl
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import dagster as dg

from infra.errors import Interrupted, Unavailable
from infra.locks import is_held, open_lock
from pipelines.scope import DEFAULT, Scope
from prowl.errors import EXPECTED, shortage
from prowl.operations.dagster_home import CAUSE_TAG

CYCLE_TAG = "prowl/cycle"  # The run has worked on this cycle.
REQUESTED_TAG = "prowl/requested_cycle"  # A sensor or the schedule asked for this cycle.
LAUNCHER_TAG = "prowl/launched_by"
OUTAGE_TAG = "prowl/outage"
# The UI hides tags with this prefix, which keeps its list of runs short.
WORKSPACE_TAG = ".dagster/prowl_workspace"
PROCESS_TAG = ".dagster/prowl_process"  # This names the run too, because a re-execution inherits every tag.
SAVED_TAG = ".dagster/prowl_saved"  # The workspace has saved the settings of this run.
STARTUP_S = 600  # A run that hasn't named its process by then is dead.
_NO_JOB = "__ASSET_JOB"  # Dagster uses this name when assets are materialised outside a job.
_LOCKING_JOBS = ("cycle", "render", "report")
_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


def process_tags(path: Path, run_id: str) -> dict[str, str]:
    """Returns the tags which say that this process is executing the run."""
    return {WORKSPACE_TAG: str(path), PROCESS_TAG: f"{run_id[:8]}/{Path(_process_lock(path).name).name}"}


def _belongs_to(scope: Scope, run: dg.DagsterRun, instance: dg.DagsterInstance, jobs: Sequence[str]) -> bool:
    """Says whether the run is of one of these jobs of the workspace.

    A workspace's own instance holds only its runs, wherever it is moved. In a shared instance, a run outside a job may
    be of anyone's assets and have any number of processes, so only the workspace's lock keeps it apart from ours.
    """
    path, names = scope.path, [*map(scope.name, jobs)]
    if _is_own_instance(path, instance):
        return run.job_name in (*names, _NO_JOB)
    return run.job_name in names and run.tags.get(WORKSPACE_TAG, str(path)) == str(path)


def recent_runs(instance: dg.DagsterInstance, scope: Scope, job: str, limit: int) -> list[dg.DagsterRun]:
    """Returns the newest runs of one of the workspace's jobs, however many others a shared instance has had since.

    The last to end comes first, because runs that wait for the workspace don't get it in the order of their launches.
    """
    only = None if _is_own_instance(scope.path, instance) else dg.RunsFilter(job_name=scope.name(job))
    records = sorted(
        instance.get_run_records(only, limit=limit),
        key=lambda record: record.end_time or record.update_timestamp.timestamp(),
        reverse=True,
    )
    return [record.dagster_run for record in records if _belongs_to(scope, record.dagster_run, instance, [job])]


def unfinished_runs(instance: dg.DagsterInstance, scope: Scope) -> list[dg.RunRecord]:
    """Returns the runs that hold the workspace, wait for it, or were killed before Dagster could record their end."""
    return [
        record
        for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
        if _belongs_to(scope, record.dagster_run, instance, _LOCKING_JOBS)
    ]


def is_alive(path: Path, record: dg.RunRecord) -> bool:
    """Says whether an unfinished run still has a process, or may yet get one."""
    run = record.dagster_run
    if lock_name := _lock_name(run):
        return is_held(_locks_folder(path) / lock_name)
    if run.status == _Status.STARTED and CYCLE_TAG in run.tags and not (PROCESS_TAG in run.tags or run.parent_run_id):
        return False  # It is from a release that didn't tag processes.
    since = record.start_time or record.update_timestamp.timestamp()
    return run.status == _Status.QUEUED or time.time() - since < STARTUP_S


def close_dead_runs(instance: dg.DagsterInstance, own_id: str, scope: Scope = DEFAULT) -> None:
    """Records the end of the workspace's killed runs, each of which would hold a slot of the run queue for ever."""
    path = scope.path
    for record in unfinished_runs(instance, scope):
        run = record.dagster_run
        known_as_ours = WORKSPACE_TAG in run.tags or _is_own_instance(path, instance)
        if run.run_id == own_id or not known_as_ours or is_alive(path, record):
            continue
        if (now := instance.get_run_by_id(run.run_id)) and now.status == _Status.CANCELING:
            instance.report_run_canceled(run)
        elif now and not now.is_finished:
            instance.add_run_tags(run.run_id, {OUTAGE_TAG: "true"})
            instance.report_run_failed(run, "Its process ended before it finished.")
    for lock in _locks_folder(path).glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > STARTUP_S and not is_held(lock):
                lock.unlink()


def follow_cancel(instance: dg.DagsterInstance, run: dg.DagsterRun, scope: Scope) -> None:
    """Cancels a run of automation's if someone cancelled its cycle while it waited, since it would resume that work."""
    own = instance.get_run_record_by_id(run.run_id)
    if not own or run.parent_run_id or not (cycle := run.tags.get(REQUESTED_TAG)):
        return
    since = dg.RunsFilter(statuses=[_Status.CANCELING, _Status.CANCELED], updated_after=own.create_timestamp)
    for other in instance.get_runs(since):
        by_someone = other.tags.get(CAUSE_TAG, "false") == "false"
        if by_someone and other.tags.get(CYCLE_TAG) == cycle and _belongs_to(scope, other, instance, ["cycle"]):
            instance.report_run_canceling(run, f"Someone cancelled this cycle in run {other.run_id[:8]}.")
            raise dg.DagsterExecutionInterruptedError


@contextmanager
def explaining_errors(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterator[None]:
    """Tags a run that an outage stops. One that the UI launched gives no stack trace for a cancel or a known error.

    A program that executes a job in its own process gets the error itself.
    """
    try:
        yield
    except (Exception, dg.DagsterExecutionInterruptedError) as error:
        is_cancel = isinstance(error, dg.DagsterExecutionInterruptedError)
        if is_cancel or isinstance(error, Unavailable | Interrupted):
            instance.add_run_tags(run.run_id, {OUTAGE_TAG: "true"})
        lacking = shortage(error)
        if not run.remote_job_origin or not (is_cancel or lacking or isinstance(error, EXPECTED)):
            raise
        sys.tracebacklimit = 0  # The run has this process to itself.
        if is_cancel:
            raise
        raise dg.Failure(lacking or " ".join([str(error), *getattr(error, "__notes__", ())])) from None


@cache
def _process_lock(path: Path) -> IO[str]:
    """Takes a lock that lasts as long as this process, and so outlasts the last event of each of its runs."""
    return open_lock(_locks_folder(path) / uuid.uuid4().hex[:12], fcntl.LOCK_EX)


def _lock_name(run: dg.DagsterRun) -> str | None:
    owner, _, name = run.tags.get(PROCESS_TAG, "").partition("/")
    return name if owner == run.run_id[:8] and name.isalnum() else None


def _locks_folder(path: Path) -> Path:
    return path / "dagster" / "processes"


def _is_own_instance(path: Path, instance: dg.DagsterInstance) -> bool:
    return Path(instance.root_directory).resolve() == (path / "dagster").resolve()
