"""`prowl up` loads its definitions from here."""

import dagster as dg

from pipelines import assets, automation, jobs, resources
from pipelines.scope import DEFAULT, Scope


def build(scope: Scope) -> dg.Definitions:
    """Returns all the definitions of one workspace."""
    schedule, *sensors = automation.build(scope)
    return dg.Definitions(
        assets=assets.build(scope).values(),
        jobs=jobs.build(scope),
        schedules=[schedule],
        sensors=sensors,
        resources={scope.name("settings"): resources.build(scope)},
    )


# The executor is for assets that are materialised outside a job.
defs = dg.Definitions.merge(build(DEFAULT), dg.Definitions(executor=dg.in_process_executor))
