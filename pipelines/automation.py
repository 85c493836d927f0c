"""A schedule and two sensors start cycles. All are off until someone switches them on in the UI."""

from functools import cache

import dagster as dg

from pipelines import jobs, runs
from pipelines.assets import pending_assets
from pipelines.scope import DEFAULT, Scope
from prowl.config.schema import Config
from prowl.operations.automation import next_cycle, reason_to_wait
from prowl.operations.dagster_home import BUDGET, CAUSE_TAG, CTRL_C, REFUSAL
from prowl.workspace import Record, open_workspace

Decision = dg.RunRequest | dg.SkipReason

_Status = dg.DagsterRunStatus
_RUNS_SEARCHED = 120  # This is more than the most retries that recovery.retries allows.


def _decide(scope: Scope, instance: dg.DagsterInstance, for_captures: bool = False) -> Decision:
    path = scope.path
    # The runs are read first, so that one which ends meanwhile isn't taken for a killed one.
    pending = any(runs.is_alive(path, record) for record in runs.unfinished_runs(instance, scope))
    if reason := reason_to_wait(path, for_captures):
        return dg.SkipReason(reason)
    if pending:
        return dg.SkipReason("A cycle is about to start.")
    number, is_open = next_cycle(path)
    if reason := _reason_to_pause(scope, _attempts(scope, instance, number, is_open), number):
        return dg.SkipReason(reason)
    selection = None
    if Record.read(path):
        with open_workspace(path) as workspace:
            selection = pending_assets(scope, instance, workspace, number)
    return dg.RunRequest(tags={runs.REQUESTED_TAG: str(number)}, asset_selection=selection)


def _attempts(scope: Scope, instance: dg.DagsterInstance, number: int, is_open: bool) -> list[dg.DagsterRun]:
    """Returns the runs that tried this cycle, the last to end first. A refused launch by hand isn't one of them."""

    def tried(run: dg.DagsterRun) -> bool:
        worked_on, requested = run.tags.get(runs.CYCLE_TAG), run.tags.get(runs.REQUESTED_TAG)
        return requested == str(number) or (is_open and worked_on == str(number))

    recent = runs.recent_runs(instance, scope, "cycle", _RUNS_SEARCHED)
    return [run for run in recent if tried(run)]


def _reason_to_pause(scope: Scope, attempts: list[dg.DagsterRun], number: int) -> str | None:
    if not attempts:
        return None
    last, tries = attempts[0], _config(scope).recovery.retries + 1
    which = f"cycle {number}, in run {last.run_id[:8]}"
    advice = (
        f"re-execute it or launch the job {scope.name('cycle')} by hand. "
        "Automation goes on once that cycle is complete."
    )
    if (cause := last.tags.get(CAUSE_TAG)) in (BUDGET, CTRL_C):
        return None
    if cause != REFUSAL and last.status in (_Status.CANCELED, _Status.CANCELING):
        return f"Paused, because someone cancelled {which}. To go on, {advice}"
    if cause == REFUSAL or (last.status == _Status.FAILURE and last.tags.get(runs.OUTAGE_TAG) != "true"):
        return f"The last cycle failed: {which}. Mend the cause, then {advice}"
    if sum(run.status in (_Status.FAILURE, _Status.STARTED) for run in attempts[:tries]) == tries:
        return f"The last cycle failed or was killed {tries} times running: {which}. Mend the cause, then {advice}"
    return None


def _config(scope: Scope) -> Config:
    if Record.read(scope.path) is None:
        return Config()
    with open_workspace(scope.path) as workspace:
        return workspace.plain_config


@cache
def build(scope: Scope) -> tuple[dg.ScheduleDefinition, dg.SensorDefinition, dg.SensorDefinition]:
    """Returns the schedule and the sensors of a workspace."""
    cycle, times = jobs.build(scope).cycle, _config(scope).automation

    @dg.schedule(
        name=scope.name("on_schedule"),
        job=cycle,
        cron_schedule=times.cron,
        execution_timezone=times.timezone,
        description="Starts a cycle at the times that `prowl init automation.cron=... automation.timezone=...` sets.",
    )
    def on_schedule(context: dg.ScheduleEvaluationContext) -> Decision:
        return _decide(scope, context.instance)

    @dg.sensor(
        name=scope.name("back_to_back"),
        job=cycle,
        minimum_interval_seconds=5,
        description="Starts the next cycle as soon as the last has ended.",
    )
    def back_to_back(context: dg.SensorEvaluationContext) -> Decision:
        return _decide(scope, context.instance)

    @dg.sensor(
        name=scope.name("new_captures"),
        job=cycle,
        minimum_interval_seconds=15,
        description="Starts a cycle whenever new captures are imported.",
    )
    def new_captures(context: dg.SensorEvaluationContext) -> Decision:
        return _decide(scope, context.instance, for_captures=True)

    return on_schedule, back_to_back, new_captures


on_schedule, back_to_back, new_captures = build(DEFAULT)
