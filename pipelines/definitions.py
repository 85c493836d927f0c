"""Dagster loads its definitions from here."""

import dagster as dg

from pipelines import jobs
from pipelines.assets import BASE, CYCLE, REPORT, renderer
from pipelines.automation import back_to_back, new_captures, on_schedule
from pipelines.resources import settings

defs = dg.Definitions(
    assets=[*BASE, *CYCLE, *REPORT, renderer],
    jobs=[jobs.cycle, jobs.render, jobs.report, jobs.promote, jobs.rollback, jobs.compile_world],
    schedules=[on_schedule],
    sensors=[back_to_back, new_captures],
    resources={"settings": settings},
    # The default executor would repeat the imports and Ray's start for each asset.
    executor=dg.in_process_executor,
)
