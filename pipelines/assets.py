"""Each stage in `prowl.stages.order` is an asset. They aren't partitioned: a cycle materialises each one once."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import dagster as dg
from dagster._core.storage.event_log.base import AssetEntry

from infra.registry.tables import Document
from pipelines import checks, metadata, runs
from pipelines.resources import CycleRun
from pipelines.scope import Scope
from prowl.progress import ProgressLines
from prowl.stages import order
from prowl.stages.order import StageSpec
from prowl.workspace import Workspace, cycles

Events = Iterator[dg.MaterializeResult | dg.AssetCheckResult]


def pending_assets(scope: Scope, instance: dg.DagsterInstance, workspace: Workspace, cycle: int) -> list[dg.AssetKey]:
    """Returns the assets of the job `cycle` that this cycle has yet to materialise, and those shown as failed."""
    stages = {scope.key(stage.name): stage for stage in (*order.BASE, *order.CYCLE, order.RENDERER)}
    entries = {record.asset_entry.asset_key: record.asset_entry for record in instance.get_asset_records([*stages])}

    def is_pending(stage: StageSpec, entry: AssetEntry | None) -> bool:
        event = entry.last_materialization if entry else None
        if entry and entry.last_run_id and not (event and event.run_id == entry.last_run_id):
            run = instance.get_run_by_id(entry.last_run_id)
            if run and run.status == dg.DagsterRunStatus.FAILURE:
                return True
        if stage == order.RENDERER and not workspace.plain_config.renderer.enabled:
            return False
        number = cycles.BASE if stage in order.BASE else cycle
        return cycles.result_of(workspace, number, stage.name) is None or not _is_of_cycle(event, number)

    return [key for key, stage in stages.items() if is_pending(stage, entries.get(key))]


@cache
def build(scope: Scope) -> dict[str, dg.AssetsDefinition]:
    """Returns the assets of a workspace, by the names of their stages."""
    return {name: _asset(scope, stage) for name, stage in order.BY_NAME.items()}


def _asset(scope: Scope, stage: StageSpec) -> dg.AssetsDefinition:
    before = order.stage_before(stage.name)

    @dg.multi_asset(
        name=scope.name(stage.name),
        specs=[
            dg.AssetSpec(
                scope.key(stage.name),
                deps=[scope.key(before)] if before else [],
                group_name=scope.name(stage.group),
                description=stage.description,
                skippable=True,
            )
        ],
        check_specs=checks.specs(stage, scope.key(stage.name)),
        can_subset=True,  # Otherwise a check that didn't run would still need a result.
        required_resource_keys={scope.name("settings")},
    )
    def materialise(context: dg.AssetExecutionContext) -> Events:
        with runs.explaining_errors(context.instance, context.run):
            events = list(_events(scope, context, stage))
        yield from events

    return materialise


def _events(scope: Scope, context: dg.AssetExecutionContext, stage: StageSpec) -> Events:
    run: CycleRun = getattr(context.resources, scope.name("settings"))
    workspace, selected_checks = run.runtime.workspace, {key.name for key in context.selected_asset_check_keys}
    follows_cycles = stage in (order.RENDERER, order.TEST_REPORT)
    cycle = cycles.BASE if stage in order.BASE else cycles.completed(workspace) if follows_cycles else run.cycle
    if not context.selected_asset_keys:  # Only checks were launched, so they are read off the newest result.
        newest = cycles.result_of(workspace, cycle, stage.name) or cycles.result_of(workspace, cycle - 1, stage.name)
        yield from checks.results(stage, newest or {}, selected_checks)
        return
    if stage == order.RENDERER and not run.runtime.config.renderer.enabled and context.job_name != scope.name("render"):
        context.log.info(f"The renderer is off. Set renderer.enabled, or launch the job {scope.name('render')}.")
        return

    repeated = cycles.result_of(workspace, cycle, stage.name) is not None and _is_of_cycle(
        context.instance.get_latest_materialization_event(scope.key(stage.name)), cycle
    )
    result = _run_stage(context, run, stage, cycle)
    if repeated:
        shown = metadata.of_repeat(workspace, stage.name, cycle, result)
    else:
        shown = _metadata(context, run, stage, cycle, result)
    yield dg.MaterializeResult(
        asset_key=scope.key(stage.name),
        metadata=shown | checks.not_run(stage, result),
        check_results=checks.results(stage, result, selected_checks),
        tags={runs.CYCLE_TAG: str(cycle)},
    )


def _metadata(
    context: dg.AssetExecutionContext, run: CycleRun, stage: StageSpec, cycle: int, result: Document
) -> dict[str, Any]:
    """`prowl run` has many short cycles, so it explains only the last, and gives the verdict only after its test."""
    workspace, is_alone = run.runtime.workspace, runs.LAUNCHER_TAG not in context.run.tags
    in_full = is_alone or (stage == order.CYCLE[0] and not cycles.claim(workspace, cycle).plan.get("kept"))
    shown = metadata.of_result(workspace, stage.name, cycle, result, run.runtime.episodes, in_full=in_full)
    if stage == order.TEST_REPORT or (is_alone and stage == order.CYCLE[-1]):
        return metadata.verdict(workspace) | shown
    return shown


def _run_stage(context: dg.AssetExecutionContext, run: CycleRun, stage: StageSpec, cycle: int) -> dict[str, object]:
    from prowl.stages import sequence  # This imports torch, which the Dagster UI doesn't need.

    if context.run.tags.get(runs.CYCLE_TAG) != (tag := str(cycle or run.cycle)):
        context.instance.add_run_tags(context.run.run_id, {runs.CYCLE_TAG: tag})
    run.runtime.dagster_run = context.run.run_id
    run.runtime.watchers.append(ProgressLines(context.log.info))
    try:
        return sequence.run_stage(run.runtime, stage.name, cycle).to_document()
    finally:
        run.runtime.watchers.pop()


def _is_of_cycle(materialisation: dg.EventLogEntry | None, cycle: int) -> bool:
    """Says whether Dagster has recorded this cycle of an asset, or a later one."""
    recorded = materialisation.asset_materialization if materialisation else None
    return int(((recorded and recorded.tags) or {}).get(runs.CYCLE_TAG, -1)) >= cycle
