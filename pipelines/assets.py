"""Each stage in `prowl.stages.order` is an asset. They aren't partitioned: a cycle materialises each one once."""

from collections.abc import Iterator, Sequence

import dagster as dg

from pipelines import metadata
from pipelines.resources import CYCLE_TAG, CycleRun, close_dead_runs, noting_outages
from prowl.progress import ProgressLines
from prowl.stages import order
from prowl.stages.order import StageSpec
from prowl.workspace import cycles


def _asset(stage: StageSpec) -> dg.AssetsDefinition:
    """Builds the asset that runs a stage."""

    @dg.asset(
        name=stage.name,
        group_name=stage.group,
        deps=list(filter(None, [order.stage_before(stage.name)])),
        description=stage.description,
        check_specs=_check_specs(stage),
        required_resource_keys={"settings"},
    )
    def materialise(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        return _run_stage(context, stage.group, stage.name, stage.checks)

    return materialise


def _check_specs(stage: StageSpec) -> list[dg.AssetCheckSpec]:
    return [dg.AssetCheckSpec(check, asset=stage.name, description=metadata.CHECKS[check]) for check in stage.checks]


def _run_stage(context: dg.AssetExecutionContext, group: str, name: str, checks: Sequence[str]) -> dg.MaterializeResult:
    from prowl.stages import sequence  # This imports torch, which the Dagster UI doesn't need.

    run: CycleRun = context.resources.settings
    runtime, cycle = run.runtime, cycles.BASE if group == "base" else run.cycle
    if group in ("report", "render"):
        cycle = cycles.completed(runtime.workspace)
    context.instance.add_run_tags(context.run.run_id, {CYCLE_TAG: str(cycle or run.cycle)})
    close_dead_runs(context.instance, context.run.run_id)
    runtime.dagster_run = context.run.run_id
    runtime.watchers.append(ProgressLines(context.log.info))
    try:
        with noting_outages(context.instance, context.run.run_id):
            result = sequence.run_stage(runtime, name, cycle)
    finally:
        runtime.watchers.pop()
    return dg.MaterializeResult(
        asset_key=name,
        metadata=metadata.of_result(runtime.workspace, name, cycle, result, runtime.episodes),
        check_results=metadata.check_results(result, checks),
        tags={CYCLE_TAG: str(cycle)},
    )


@dg.multi_asset(
    specs=[
        dg.AssetSpec(
            order.RENDERER.name,
            deps=[order.STAGES[-1]],
            group_name=order.RENDERER.group,
            description=order.RENDERER.description,
            skippable=True,
        )
    ],
    check_specs=_check_specs(order.RENDERER),
    can_subset=True,  # or its check couldn't be skipped with it
    required_resource_keys={"settings"},
)
def renderer(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:
    if context.resources.settings.runtime.config.renderer.enabled or context.job_name == "render":
        checks = order.RENDERER.checks if context.selected_asset_check_keys else ()
        yield _run_stage(context, order.RENDERER.group, order.RENDERER.name, checks)
    else:
        context.log.info("The renderer is off. Set renderer.enabled, or launch the job render.")


BASE = [_asset(stage) for stage in order.BASE]
CYCLE = [_asset(stage) for stage in order.CYCLE]
REPORT = [_asset(order.TEST_REPORT)]
