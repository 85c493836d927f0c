"""Runs stages by name. Dagster runs one at a time, and benchmarks run them all without Dagster."""

from prowl.stages import base, cycle, order, render, report
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles
from prowl.workspace.results import Result

_GROUPS = {"base": base, "cycle": cycle, "render": render, "report": report}


def run_stage(runtime: Runtime, name: str, number: int) -> Result:
    """Runs one stage of cycle `number`, or returns its stored result."""
    return getattr(_GROUPS[order.BY_NAME[name].group], name)(runtime, number)


def run_base(runtime: Runtime) -> None:
    """Runs the stages that happen once for a workspace."""
    for stage in order.BASE:
        run_stage(runtime, stage.name, cycles.BASE)


def run_all(runtime: Runtime) -> None:
    """Runs the base, and then cycles until `cycles` of them are complete."""
    run_base(runtime)
    while (number := cycles.next_id(runtime.workspace)) <= runtime.config.cycles:
        for stage in order.CYCLE:
            run_stage(runtime, stage.name, number)
