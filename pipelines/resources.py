"""The runtime that a run's assets share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import dagster as dg

from infra.errors import Interrupted, Unavailable
from pipelines import launchpad
from prowl.paths import workspace_path
from prowl.workspace import cycles, preparing

if TYPE_CHECKING:
    from prowl.stages.runtime import Runtime


CYCLE_TAG, OUTAGE_TAG = "prowl/cycle", "prowl/outage"
STARTUP_S = 600  # a run that has reached no stage by then is dead
_LOCKING_JOBS = ("cycle", "render", "report")


@dataclass(frozen=True)
class CycleRun:
    runtime: "Runtime"
    cycle: int


def close_dead_runs(instance: dg.DagsterInstance, own_id: str) -> None:
    """A run gets its cycle tag under the workspace's lock. The caller has that, so any other such run is dead.

    Each would otherwise hold one of the run queue's slots for ever.
    """
    status = dg.DagsterRunStatus
    for record in instance.get_run_records(
        dg.RunsFilter(statuses=[status.NOT_STARTED, status.STARTED, status.CANCELING])
    ):
        run = record.dagster_run
        stillborn = run.job_name in _LOCKING_JOBS and time.time() - (record.start_time or time.time()) > STARTUP_S
        if (CYCLE_TAG in run.tags or stillborn) and run.run_id != own_id:
            instance.report_run_failed(run, "Its process ended before it finished.")


@contextmanager
def noting_outages(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Tags a run that failed through no fault of the settings, the reference or the data."""
    try:
        yield
    except (Unavailable, Interrupted):
        instance.add_run_tags(run_id, {OUTAGE_TAG: "true"})
        raise


@dg.resource(
    config_schema=launchpad.schema(),
    description="Changes to the workspace's settings. As with `prowl run`, the workspace remembers them.",
)
def settings(context: dg.InitResourceContext) -> Iterator[CycleRun]:
    """Holds the lock of the workspace in PROWL_WORKSPACE, and works on its open or next cycle."""
    from prowl.stages.runtime import open_runtime

    path = workspace_path(None)
    assert context.log and context.instance and context.run
    choices = preparing.choose(path, *launchpad.read(context.resource_config or {}))
    with noting_outages(context.instance, context.run.run_id), open_runtime(path, choices, context.log.info) as runtime:
        yield CycleRun(runtime, cycles.next_id(runtime.workspace))
