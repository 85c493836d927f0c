"""People launch these jobs."""

from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from pipelines import runs
from pipelines.assets import BASE, CYCLE, REPORT, renderer
from prowl.operations import dagster_home, decisions
from prowl.paths import workspace_path
from prowl.workspace import open_workspace

_VIA = "Dagster"

cycle = dg.define_asset_job(
    "cycle", [*BASE, *CYCLE, renderer], description="Runs the next cycle, or resumes the open one."
)
render = dg.define_asset_job("render", [renderer], description="Trains a renderer, if the last cycle has none.")
report = dg.define_asset_job("report", REPORT, description="Tests the champions in the reference.")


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
    with runs.explaining_errors(context.run):
        version = requests.run_request(path := workspace_path(None), request, [], context.log.info, context.run.run_id)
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
    with runs.explaining_errors(context.run), open_workspace(None) as workspace:
        context.add_output_metadata(
            decisions.promote(workspace, config.ref, force=config.force, reason=config.reason, via=_VIA)
        )


@dg.op
def restore_champion(context: dg.OpExecutionContext, config: Rollback) -> None:
    with runs.explaining_errors(context.run), open_workspace(None) as workspace:
        context.add_output_metadata(decisions.roll_back(workspace, config.name, config.reason, via=_VIA))


@dg.job(description="Makes a version the champion, if it passes the promotion rules or is forced.")
def promote() -> None:
    promote_version()


@dg.job(description="Withdraws the champion and restores the one before.")
def rollback() -> None:
    restore_champion()


@dg.job(name="compile", description="Writes a reference from a description, tests it and repairs it.")
def compile_world() -> None:
    write_and_check()
