"""A run that is refused before its first step ends as cancelled. Dagster shows a failed run's assets as failed."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from infra.errors import ServiceError
from pipelines.scope import Scope
from prowl.errors import EXPECTED, BudgetSpent
from prowl.operations.automation import require_budget
from prowl.operations.dagster_home import BUDGET, CAUSE_TAG, REFUSAL
from prowl.stages import order
from prowl.workspace import Workspace


def require_ready(scope: Scope, run: dg.DagsterRun, workspace: Workspace, cycle: int) -> None:
    """Refuses a run that begins in the middle of a cycle that hasn't got there, or that the budget can't pay for."""
    stages = [stage for stage in order.CYCLE if scope.name(stage.name) in (run.step_keys_to_execute or ())]
    if not stages or (run.asset_check_selection and not run.asset_selection):  # Checks only read results.
        return
    require_budget(workspace, cycle)
    if stages[0] != order.CYCLE[0]:
        order.BY_NAME[str(order.stage_before(stages[0].name))].result.of(workspace, cycle)


@contextmanager
def cancelling(scope: Scope, instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterator[None]:
    """Cancels the run if the block refuses it, and leaves its assets and checks as they were."""
    try:
        yield
    except EXPECTED as error:
        if not isinstance(error, ServiceError):
            instance.add_run_tags(run.run_id, {CAUSE_TAG: BUDGET if isinstance(error, BudgetSpent) else REFUSAL})
            instance.report_run_canceling(run, f"Nothing was run. {error}")
            _restore_checks(scope, instance, run)
        raise
    except dg.DagsterExecutionInterruptedError:  # Dagster would fail a run that is cancelled before its first step.
        if (now := instance.get_run_by_id(run.run_id)) and now.status == dg.DagsterRunStatus.CANCELING:
            instance.report_run_canceled(now)
        raise


def _restore_checks(scope: Scope, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Dagster would show each check that the run planned as skipped, in place of its last result."""
    for stage in order.BY_NAME.values():
        for name in stage.checks:
            key = dg.AssetCheckKey(scope.key(stage.name), name)
            match instance.event_log_storage.get_asset_check_execution_history(key, limit=2):
                case [newest, before] if newest.run_id == run.run_id and isinstance(
                    before.evaluation, dg.AssetCheckEvaluation
                ):
                    instance.report_runless_asset_event(before.evaluation)
