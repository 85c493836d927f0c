"""A schedule and a sensor for cycles. Both are off until someone switches them on in the UI."""

import time

import dagster as dg

from pipelines.jobs import cycle
from pipelines.resources import CYCLE_TAG
from prowl.automation import reason_to_wait
from prowl.config.schema import AutomationConfig
from prowl.paths import workspace_path
from prowl.workspace import Record, open_workspace

Decision = dg.RunRequest | dg.SkipReason

_STARTUP_S = 600  # a run that has reached no stage by then is dead


def _is_starting(record: dg.RunRecord) -> bool:
    """A started run doesn't hold the workspace's lock until it has loaded its libraries."""
    run = record.dagster_run
    if run.status == dg.DagsterRunStatus.STARTED:
        return CYCLE_TAG not in run.tags and time.time() - (record.start_time or time.time()) < _STARTUP_S
    return run.status in (dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING)


def _decide(instance: dg.DagsterInstance) -> Decision:
    runs = instance.get_run_records(dg.RunsFilter(job_name=cycle.name), limit=1)
    if runs and _is_starting(runs[0]):
        return dg.SkipReason("A cycle is about to start.")
    if reason := reason_to_wait(workspace_path(None)):
        return dg.SkipReason(reason)
    if runs and runs[0].dagster_run.status == dg.DagsterRunStatus.FAILURE:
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
