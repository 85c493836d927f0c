"""Running a job in this process, recorded in the workspace's Dagster instance."""

from collections.abc import Sequence

import dagster as dg

from pipelines.definitions import defs
from pipelines.resources import CYCLE_TAG, CycleRun, close_dead_runs
from prowl.operations import dagster_home
from prowl.stages.runtime import Runtime

_FROM_CLI = {"prowl/launched_by": "prowl run"}


def execute(job: str, runtime: Runtime, cycle: int, stages: Sequence[str] | None = None) -> None:
    definition = defs.resolve_job_def(job)
    if stages:
        definition = definition.get_subset(asset_selection={dg.AssetKey(each) for each in stages})
    with dg.DagsterInstance.from_config(str(dagster_home.prepare(runtime.workspace.path))) as instance:
        close_dead_runs(instance, "")
        try:
            definition.execute_in_process(
                instance=instance,
                resources={"settings": CycleRun(runtime, cycle)},
                tags=_FROM_CLI | {CYCLE_TAG: str(cycle)},
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
