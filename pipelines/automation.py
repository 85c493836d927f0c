"""A schedule and a sensor for cycles. Both are off until someone switches them on in the UI."""

import dagster as dg

from pipelines.jobs import cycle
from prowl.automation import reason_to_wait
from prowl.config.schema import AutomationConfig
from prowl.paths import workspace_path
from prowl.workspace import Record, open_workspace

Decision = dg.RunRequest | dg.SkipReason


def _decide(instance: dg.DagsterInstance) -> Decision:
    runs = instance.get_runs(dg.RunsFilter(job_name=cycle.name), limit=1)
    if runs and runs[0].status in (dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING):
        return dg.SkipReason("A cycle is about to start.")
    if reason := reason_to_wait(workspace_path(None)):
        return dg.SkipReason(reason)
    if runs and runs[0].status == dg.DagsterRunStatus.FAILURE:
        return dg.SkipReason("The last cycle failed. Mend the cause, then re-execute it or launch a cycle by hand.")
    return dg.RunRequest()


def _cron() -> str:
    if Record.read(workspace_path(None)) is None:
        return AutomationConfig().cron
    with open_workspace(None) as workspace:
        return workspace.plain_config.automation.cron


@dg.schedule(
    job=cycle, cron_schedule=_cron(), description="A cycle at the times of the setting automation.cron, in UTC."
)
def on_schedule(context: dg.ScheduleEvaluationContext) -> Decision:
    return _decide(context.instance)


@dg.sensor(job=cycle, minimum_interval_seconds=15, description="The next cycle as soon as the last has ended.")
def back_to_back(context: dg.SensorEvaluationContext) -> Decision:
    return _decide(context.instance)
