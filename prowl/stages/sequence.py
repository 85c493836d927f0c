"""The stages in order, without Dagster: for benchmarks that run many workspaces."""

from prowl.stages import base, cycle
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles


def run_base(runtime: Runtime) -> None:
    for stage in (base.captures, base.base_world_model, base.base_agents):
        stage(runtime, cycles.BASE)


def run_all(runtime: Runtime) -> None:
    run_base(runtime)
    while (number := cycles.next_id(runtime.workspace)) <= runtime.config.cycles:
        for stage in (cycle.failure_set, cycle.world_model, cycle.agents, cycle.evaluation, cycle.promotion):
            stage(runtime, number)
