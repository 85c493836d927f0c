"""`prowl run` launches one Dagster run for each cycle, until `cycles` of them are complete."""

import logging
from collections.abc import Callable, Sequence

from prowl.errors import BudgetSpent
from prowl.execution.frame_allowance import records_frames
from prowl.progress import Tell
from prowl.stages import order
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, inbox, models

_LOG = logging.getLogger(__name__)


def execute(job: str, runtime: Runtime, cycle: int, stages: Sequence[str] | None = None) -> None:
    """Runs a Dagster job in this process. This is the one place where Prowl loads its Dagster definitions."""
    from pipelines import launching

    launching.execute(job, runtime, cycle, stages)


def has_camera(runtime: Runtime) -> bool:
    return not runtime.config.offline and runtime.reference.camera is not None


def lacks_renderer(runtime: Runtime) -> bool:
    gives_frames = has_camera(runtime) or records_frames(runtime)
    return gives_frames and not models.aliased(runtime.workspace, models.RENDERER, "champion")


def ensure_renderer(runtime: Runtime) -> None:
    """Trains a first version, whether or not cycles go on to train more."""
    if lacks_renderer(runtime):
        execute("render", runtime, cycles.completed(runtime.workspace))


def _finish_renderer(runtime: Runtime) -> None:
    """A cycle is complete before its renderer is, so a run may have stopped between the two."""
    last = cycles.completed(runtime.workspace)
    if last and runtime.config.renderer.enabled and cycles.result_of(runtime.workspace, last, "renderer") is None:
        if has_camera(runtime) or any(not episode.validation for episode in runtime.episodes.filmed()):
            execute("render", runtime, last)
        elif last >= runtime.config.cycles:
            _LOG.warning("Frames are recorded only during a cycle. For a renderer: prowl run cycles=%d", last + 1)


def run_until(runtime: Runtime, stage: str, tell: Tell | None = None) -> None:
    """Runs the open or next cycle, up to and including the stage."""
    log = tell or _LOG.info
    if (cycle := cycles.next_id(runtime.workspace)) > runtime.config.cycles:
        return log(f"All {runtime.config.cycles} cycles are complete. Raise cycles to go on.")
    try:
        execute("cycle", runtime, cycle, order.stages_until(stage))
    except BudgetSpent as spent:
        log(str(spent))


def run_cycles(
    runtime: Runtime, tell: Tell | None = None, after_cycle: Callable[[int], None] = lambda cycle: None
) -> None:
    """Runs cycles until enough are complete or the budget is spent, and then tests the champions."""
    workspace, log = runtime.workspace, tell or _LOG.info
    _finish_renderer(runtime)
    try:
        while (cycle := cycles.next_id(workspace)) <= runtime.config.cycles:
            if cycle > 1:
                cycles.claim(workspace, cycle)  # an empty budget ends the run here, not in a failed Dagster run
            execute("cycle", runtime, cycle)
            after_cycle(cycle)
    except BudgetSpent as spent:
        log(str(spent))
    last = cycles.completed(workspace)
    if last >= runtime.config.cycles and inbox.untrained(workspace):
        log(f"Imported captures are waiting. To train on them: prowl run cycles={last + 1}")
    tests = runtime.config.test.episodes != 0 and not runtime.config.offline and not runtime.config.budget.paused
    if last and tests and cycles.result_of(workspace, last, "test_report") is None:
        execute("report", runtime, last)
