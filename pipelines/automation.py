"""A schedule and two sensors for cycles. All are off until someone switches them on in the UI."""

import time

import dagster as dg

from pipelines.jobs import cycle
from pipelines.resources import CYCLE_TAG, OUTAGE_TAG, STARTUP_S
from prowl.config.schema import Config
from prowl.operations.automation import reason_to_wait
from prowl.paths import workspace_path
from prowl.workspace import Record, open_workspace

Decision = dg.RunRequest | dg.SkipReason

_UNFINISHED = (dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.STARTED)


def _is_starting(record: dg.RunRecord) -> bool:
    """A started run doesn't hold the workspace's lock until it has loaded its libraries."""
    run = record.dagster_run
    if run.status == dg.DagsterRunStatus.STARTED:
        return CYCLE_TAG not in run.tags and time.time() - (record.start_time or time.time()) < STARTUP_S
    return run.status in (dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING)


def _decide(instance: dg.DagsterInstance, for_captures: bool = False) -> Decision:
    tries = _config().recovery.retries + 1
    records = instance.get_run_records(dg.RunsFilter(job_name=cycle.name), limit=tries)
    if records and _is_starting(records[0]):
        return dg.SkipReason("A cycle is about to start.")
    if reason := reason_to_wait(workspace_path(None), for_captures):
        return dg.SkipReason(reason)
    runs = [each.dagster_run for each in records]  # nothing holds the lock, so one that seems to run was killed
    advice = "Mend the cause, then re-execute it or launch a cycle by hand."
    if runs and runs[0].status == dg.DagsterRunStatus.FAILURE and OUTAGE_TAG not in runs[0].tags:
        return dg.SkipReason(f"The last cycle failed. {advice}")
    if sum(each.status in _UNFINISHED for each in runs) == tries:
        return dg.SkipReason(f"The last cycle failed or was killed {tries} times running. {advice}")
    return dg.RunRequest()


def _config() -> Config:
    if Record.read(workspace_path(None)) is None:
        return Config()
    with open_workspace(None) as workspace:
        return workspace.plain_config


@dg.schedule(
    job=cycle,
    cron_schedule=_config().automation.cron,
    description="A cycle at the times of the setting automation.cron, in UTC.",
)
def on_schedule(context: dg.ScheduleEvaluationContext) -> Decision:
    return _decide(context.instance)


@dg.sensor(job=cycle, minimum_interval_seconds=15, description="The next cycle as soon as the last has ended.")
def back_to_back(context: dg.SensorEvaluationContext) -> Decision:
    return _decide(context.instance)


@dg.sensor(job=cycle, minimum_interval_seconds=15, description="A cycle whenever new captures have been imported.")
def new_captures(context: dg.SensorEvaluationContext) -> Decision:
    return _decide(context.instance, for_captures=True)
