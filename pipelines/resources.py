"""The runtime that a run's assets share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import dagster as dg

from pipelines import launchpad
from prowl import cycles, preparing
from prowl.paths import workspace_path

if TYPE_CHECKING:
    from prowl.runtime import Runtime


CYCLE_TAG = "prowl/cycle"


@dataclass(frozen=True)
class CycleRun:
    runtime: "Runtime"
    cycle: int


def close_dead_runs(instance: dg.DagsterInstance, own_id: str) -> None:
    """A run gets its cycle tag under the workspace's lock. The caller has that, so any other such run is dead."""
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING])):
        if CYCLE_TAG in run.tags and run.run_id != own_id:
            instance.report_run_failed(run, "Its process ended before it finished.")


@dg.resource(
    config_schema=launchpad.schema(),
    description="Changes to the workspace's settings. As with `prowl run`, the workspace remembers them.",
)
def settings(context: dg.InitResourceContext) -> Iterator[CycleRun]:
    """Holds the lock of the workspace in PROWL_WORKSPACE, and works on its open or next cycle."""
    from prowl.runtime import open_runtime

    path = workspace_path(None)
    assert context.log is not None
    with open_runtime(
        path, preparing.choose(path, *launchpad.read(context.resource_config or {})), context.log.info
    ) as runtime:
        yield CycleRun(runtime, cycles.next_id(runtime.workspace))
