"""The assets. They aren't partitioned: a cycle is one materialisation of each."""

import importlib
from collections.abc import Iterator, Sequence

import dagster as dg

from pipelines import metadata
from pipelines.resources import CYCLE_TAG, CycleRun, close_dead_runs, noting_outages
from prowl.progress import ProgressLines
from prowl.workspace import cycles


def _asset(
    group: str, name: str, after: Sequence[str], description: str, checks: Sequence[str] = ()
) -> dg.AssetsDefinition:
    """The asset for the stage `prowl.stages.<group>.<name>`, which is imported late to keep the UI light."""

    @dg.asset(
        name=name,
        group_name=group,
        deps=after,
        description=description,
        check_specs=[dg.AssetCheckSpec(check, asset=name, description=metadata.CHECKS[check]) for check in checks],
        required_resource_keys={"settings"},
    )
    def materialise(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        return _run_stage(context, group, name, checks)

    return materialise


def _run_stage(context: dg.AssetExecutionContext, group: str, name: str, checks: Sequence[str]) -> dg.MaterializeResult:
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
            result = getattr(importlib.import_module(f"prowl.stages.{group}"), name)(runtime, cycle)
    finally:
        runtime.watchers.pop()
    return dg.MaterializeResult(
        asset_key=name,
        metadata=metadata.of_result(runtime.workspace, name, cycle, result),
        check_results=metadata.check_results(result, checks),
        tags={CYCLE_TAG: str(cycle)},
    )


@dg.multi_asset(
    specs=[
        dg.AssetSpec(
            "renderer",
            deps=["promotion"],
            group_name="render",
            description="Generates each participant's frames. A cycle trains it if renderer.enabled is set.",
            skippable=True,
        )
    ],
    check_specs=[dg.AssetCheckSpec("sharp_enough", asset="renderer", description=metadata.CHECKS["sharp_enough"])],
    can_subset=True,  # or its check couldn't be skipped with it
    required_resource_keys={"settings"},
)
def renderer(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:
    if context.resources.settings.runtime.config.renderer.enabled or context.job_name == "render":
        yield _run_stage(context, "render", "renderer", ["sharp_enough"] if context.selected_asset_check_keys else [])
    else:
        context.log.info("The renderer is off. Set renderer.enabled, or launch the job render.")


BASE = [
    _asset("base", "captures", [], "Imported recordings, and plain play in the reference: the passive data."),
    _asset(
        "base", "base_world_model", ["captures"], "The simulation model, trained on the captures.", ["beats_no_change"]
    ),
    _asset(
        "base", "base_agents", ["base_world_model"], "The first agents, trained in the base model.", ["beats_random"]
    ),
]
CYCLE = [
    _asset(
        "cycle", "failure_set", ["base_agents"], "Real episodes that the learned world mispredicts.", ["not_thrashing"]
    ),
    _asset(
        "cycle",
        "world_model",
        ["failure_set"],
        "Fine-tuned by DeepSpeed on the PAT buffer and ordinary data.",
        ["not_regressed"],
    ),
    _asset("cycle", "agents", ["world_model"], "RLlib self-play in the newest world that didn't regress."),
    _asset(
        "cycle",
        "evaluation",
        ["agents"],
        "The candidates against the champions, by the promotion rules.",
        ["better_overall", "keeps_captures", "keeps_pinned", "beats_champion", "holds_against_fixed", "beats_baseline"],
    ),
    _asset("cycle", "promotion", ["evaluation"], "Moves the champion aliases to the candidates that passed."),
]
REPORT = [_asset("report", "test_report", ["promotion"], "The champions on test episodes, which steer nothing.")]
