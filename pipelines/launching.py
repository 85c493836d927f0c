"""Running a job in this process, recorded in the workspace's Dagster instance."""

import dagster as dg

from pipelines.definitions import defs
from pipelines.resources import CycleRun
from prowl import dagster_home
from prowl.runtime import Runtime

_FROM_CLI = {"prowl/launched_by": "prowl run"}


def execute(job: str, runtime: Runtime, cycle: int) -> None:
    with dg.DagsterInstance.from_config(str(dagster_home.prepare(runtime.workspace.path))) as instance:
        try:
            defs.resolve_job_def(job).execute_in_process(
                instance=instance, resources={"settings": CycleRun(runtime, cycle)}, tags=_FROM_CLI
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
