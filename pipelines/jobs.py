"""People launch these jobs."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from pydantic import Field

from pipelines import runs
from pipelines.scope import Scope
from prowl.operations import dagster_home, decisions
from prowl.paths import workspace_path
from prowl.progress import telling
from prowl.stages import order
from prowl.workspace import open_workspace


class Promotion(dg.Config):
    ref: str = Field("world_model@latest", description="The version: NAME@vN or NAME@ALIAS.")
    force: bool = Field(False, description="Override the promotion rules. This needs a reason.")
    reason: str = Field("", description="Why. It goes in the promotion log.")


class Rollback(dg.Config):
    name: str = Field(description="world_model, agents or renderer.")
    reason: str = Field("", description="Why. It goes in the promotion log.")


class Compilation(dg.Config):
    name: str = Field(description="It becomes world.name=compiled:NAME.")
    description: str = Field("", description="The world in words, or the path of a file that has them.")
    documents: list[str] = Field([], description="Paths of texts to draw on.")
    check: str = Field("", description="In place of a description: the path of a program to check.")
    captures: str = Field("", description="A workspace, or a table with its spec, to score it against.")


@dg.op
def write_and_check(context: dg.OpExecutionContext, config: Compilation) -> None:
    from prowl.compiling import loop, requests

    check, captures = (Path(text) if text else None for text in (config.check, config.captures))
    request = requests.Request(config.name, config.description, [*map(Path, config.documents)], check, None, captures)
    with runs.explaining_errors(context.instance, context.run):
        version = requests.run_request(
            path := _workspace_of(context), request, [], context.log.info, context.run.run_id
        )
    kept, page = version["trail"][version["best"]], f"compiled/{request.name}/{version['version']}"
    shown: dict[str, Any] = {
        "version": f"{version['name']}@v{version['version']}",
        "result": loop.summary(kept),
        "console": dg.MetadataValue.url(f"{dagster_home.console_url(path)}/#/{page}"),
    }
    if not version["passed"]:
        raise dg.Failure(f"{shown['version']} failed its checks. {kept['problems'][0]['message']}", shown)
    context.add_output_metadata(shown)


@dg.op
def promote_version(context: dg.OpExecutionContext, config: Promotion) -> None:
    _decide(context, partial(decisions.promote, ref=config.ref, force=config.force, reason=config.reason))


@dg.op
def restore_champion(context: dg.OpExecutionContext, config: Rollback) -> None:
    _decide(context, partial(decisions.roll_back, name=config.name, reason=config.reason))


def _decide(context: dg.OpExecutionContext, decision: Callable[..., dict[str, Any]]) -> None:
    with runs.explaining_errors(context.instance, context.run), open_workspace(_workspace_of(context)) as workspace:
        workspace.stack.enter_context(telling(context.log.info))  # Judging a candidate may take real steps.
        context.add_output_metadata(decision(workspace, via="Dagster"))


def _workspace_of(context: dg.OpExecutionContext) -> Path:
    return workspace_path(context.job_def.run_tags.get(runs.WORKSPACE_TAG))


class Jobs(NamedTuple):
    cycle: UnresolvedAssetJobDefinition
    render: UnresolvedAssetJobDefinition
    report: UnresolvedAssetJobDefinition
    promote: dg.JobDefinition
    rollback: dg.JobDefinition
    compile_world: dg.JobDefinition


@cache
def build(scope: Scope) -> Jobs:
    """Returns the jobs of a workspace."""
    shared: dict[str, Any] = {
        "run_tags": {runs.WORKSPACE_TAG: str(scope.workspace)} if scope.workspace else {},
        "executor_def": dg.in_process_executor,  # The default would repeat the imports and Ray's start for each step.
    }

    def of_stages(name: str, description: str, *stages: order.StageSpec) -> UnresolvedAssetJobDefinition:
        keys = [scope.key(stage.name) for stage in stages]
        return dg.define_asset_job(scope.name(name), keys, description=description, **shared)

    def of_op(name: str, description: str, op: dg.OpDefinition) -> dg.JobDefinition:
        return dg.GraphDefinition(scope.name(name), node_defs=[op]).to_job(description=description, **shared)

    return Jobs(
        of_stages("cycle", "Runs the next cycle, or resumes the open one.", *order.BASE, *order.CYCLE, order.RENDERER),
        of_stages("render", "Trains a renderer, if the last cycle has none.", order.RENDERER),
        of_stages("report", "Tests the champions in the reference.", order.TEST_REPORT),
        of_op("promote", "Makes a version the champion, if it passes the rules or is forced.", promote_version),
        of_op("rollback", "Withdraws the champion and restores the one before.", restore_champion),
        of_op("compile", "Writes a reference from a description, tests it and repairs it.", write_and_check),
    )
