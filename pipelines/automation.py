"""A schedule and two sensors start cycles. All are off until someone switches them on in the UI."""

from pathlib import Path

import dagster as dg

from pipelines import runs
from pipelines.assets import pending_assets
from pipelines.jobs import cycle
from prowl.config.schema import Config
from prowl.operations.automation import next_cycle, reason_to_wait
from prowl.paths import workspace_path
from prowl.workspace import Record, open_workspace

Decision = dg.RunRequest | dg.SkipReason

_Status = dg.DagsterRunStatus
_RUNS_SEARCHED = 120  # This is more than the most retries that recovery.retries allows.
_TO_GO_ON = "re-execute it or launch the job cycle by hand. Automation goes on once that cycle is complete."


def _decide(instance: dg.DagsterInstance, for_captures: bool = False) -> Decision:
    path = workspace_path(None)
    # The runs are read first, so that one which ends meanwhile isn't taken for a killed one.
    pending = any(runs.is_alive(path, record) for record in runs.unfinished_runs(instance, path))
    if reason := reason_to_wait(path, for_captures):
        return dg.SkipReason(reason)
    if pending:
        return dg.SkipReason("A cycle is about to start.")
    number, is_open = next_cycle(path)
    if reason := _reason_to_pause(_attempts(instance, path, number, is_open), number):
        return dg.SkipReason(reason)
    selection = None
    if Record.read(path):
        with open_workspace(path) as workspace:
            selection = pending_assets(instance, workspace, number)
    return dg.RunRequest(tags={runs.REQUESTED_TAG: str(number)}, asset_selection=selection)


def _attempts(instance: dg.DagsterInstance, path: Path, number: int, is_open: bool) -> list[dg.DagsterRun]:
    """Returns the runs that tried this cycle, newest first. A launch by hand that was refused isn't one of them."""

    def tried(run: dg.DagsterRun) -> bool:
        worked_on, requested = run.tags.get(runs.CYCLE_TAG), run.tags.get(runs.REQUESTED_TAG)
        return requested == str(number) or (is_open and worked_on == str(number))

    recent = instance.get_runs(limit=_RUNS_SEARCHED)
    return [
        run for run in recent if run.job_name in runs.CYCLE_JOBS and runs.belongs_to(path, run, instance) and tried(run)
    ]


def _reason_to_pause(attempts: list[dg.DagsterRun], number: int) -> str | None:
    if not attempts:
        return None
    last, tries = attempts[0], _config().recovery.retries + 1
    which = f"cycle {number}, in run {last.run_id[:8]}"
    if last.status in (_Status.CANCELED, _Status.CANCELING):
        return f"Paused, because someone cancelled {which}. To go on, {_TO_GO_ON}"
    if last.status == _Status.FAILURE and last.tags.get(runs.OUTAGE_TAG) != "true":
        return f"The last cycle failed: {which}. Mend the cause, then {_TO_GO_ON}"
    if sum(run.status in (_Status.FAILURE, _Status.STARTED) for run in attempts[:tries]) == tries:
        return f"The last cycle failed or was killed {tries} times running: {which}. Mend the cause, then {_TO_GO_ON}"
    return None


def _config() -> Config:
    if Record.read(workspace_path(None)) is None:
        return Config()
    with open_workspace(None) as workspace:
        return workspace.plain_config


_TIMES = _config().automation


@dg.schedule(
    job=cycle,
    cron_schedule=_TIMES.cron,
    execution_timezone=_TIMES.timezone,
    description="Starts a cycle at set times. To change them: prowl init automation.cron=... automation.timezone=...",
)
def on_schedule(context: dg.ScheduleEvaluationContext) -> Decision:
    return _decide(context.instance)


@dg.sensor(job=cycle, minimum_interval_seconds=5, description="Starts the next cycle as soon as the last has ended.")
def back_to_back(context: dg.SensorEvaluationContext) -> Decision:
    return _decide(context.instance)


@dg.sensor(job=cycle, minimum_interval_seconds=15, description="Starts a cycle whenever new captures are imported.")
def new_captures(context: dg.SensorEvaluationContext) -> Decision:
    return _decide(context.instance, for_captures=True)
