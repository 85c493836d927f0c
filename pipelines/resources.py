"""The runtime that a run's assets share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import dagster as dg

from prowl import cycles, preparing
from prowl.paths import workspace_path

if TYPE_CHECKING:
    from prowl.runtime import Runtime


@dataclass(frozen=True)
class CycleRun:
    runtime: "Runtime"
    cycle: int


@dg.resource(description="Holds the lock of the workspace in PROWL_WORKSPACE, and works on its open or next cycle.")
def cycle_run(context: dg.InitResourceContext) -> Iterator[CycleRun]:
    from prowl.runtime import open_runtime

    path = workspace_path(None)
    assert context.log is not None
    with open_runtime(path, preparing.choose(path, None), context.log.info) as runtime:
        yield CycleRun(runtime, cycles.next_id(runtime.workspace))
