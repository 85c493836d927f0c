"""Running a job in this process, recorded in the workspace's Dagster instance."""

import dagster as dg

from pipelines.definitions import defs
from pipelines.resources import CycleRun
from prowl import dagster_home
from prowl.runtime import Runtime

_FROM_CLI = {"prowl/launched_by": "prowl run"}


def execute(job: str, runtime: Runtime, cycle: int) -> None:
    with dg.DagsterInstance.from_config(str(dagster_home.prepare(runtime.workspace.path))) as instance:
        # The caller holds the workspace's lock, so a run that still looks alive was killed.
        unfinished = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
        for run in instance.get_runs(dg.RunsFilter(statuses=unfinished, tags=_FROM_CLI)):
            instance.report_run_failed(run, "Its process ended before it finished.")
        try:
            defs.resolve_job_def(job).execute_in_process(
                instance=instance, resources={"cycle_run": CycleRun(runtime, cycle)}, tags=_FROM_CLI
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
