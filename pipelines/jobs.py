"""The jobs that people launch."""

import dagster as dg
from pydantic import Field

from pipelines.assets import BASE, CYCLE, REPORT, renderer
from prowl.promotion import decisions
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


@dg.op
def promote_version(context: dg.OpExecutionContext, config: Promotion) -> None:
    with open_workspace(None) as workspace:
        context.add_output_metadata(
            decisions.promote(workspace, config.ref, force=config.force, reason=config.reason, via=_VIA)
        )


@dg.op
def restore_champion(context: dg.OpExecutionContext, config: Rollback) -> None:
    with open_workspace(None) as workspace:
        context.add_output_metadata(decisions.roll_back(workspace, config.name, config.reason, via=_VIA))


@dg.job(description="Makes a version the champion, if it passes the promotion rules or is forced.")
def promote() -> None:
    promote_version()


@dg.job(description="Withdraws the champion and restores the one before.")
def rollback() -> None:
    restore_champion()
