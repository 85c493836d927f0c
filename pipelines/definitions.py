"""What Dagster loads."""

import dagster as dg

from pipelines.assets import BASE, CYCLE, REPORT
from pipelines.resources import cycle_run

defs = dg.Definitions(
    assets=[*BASE, *CYCLE, *REPORT],
    jobs=[
        dg.define_asset_job("cycle", [*BASE, *CYCLE], description="Runs the next cycle, or resumes the open one."),
        dg.define_asset_job("report", REPORT, description="Tests the champions in the reference."),
    ],
    resources={"cycle_run": cycle_run},
    # The default executor would repeat the imports and Ray's start for each asset.
    executor=dg.in_process_executor,
)
