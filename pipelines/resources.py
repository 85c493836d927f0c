"""The assets of a run share one runtime, which holds the workspace."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from infra.errors import Busy
from pipelines import launchpad, refusals, runs
from pipelines.scope import Scope
from prowl.config.reading import FIELDS
from prowl.operations import tracking
from prowl.operations.dagster_home import CAUSE_TAG
from prowl.paths import make_folder
from prowl.stages import order
from prowl.workspace import cycles, preparing

if TYPE_CHECKING:
    from prowl.stages.runtime import Runtime

_POLL_S = 0.5


@dataclass(frozen=True)
class CycleRun:
    """The assets get the runtime, and the number of the cycle that their run works on."""

    runtime: "Runtime"
    cycle: int


@cache
def build(scope: Scope) -> dg.ResourceDefinition:
    """Returns the resource that gives a workspace's assets their `CycleRun`."""

    @dg.resource(
        config_schema=launchpad.schema(),
        description="Changes to the workspace's settings. As with `prowl run`, the workspace remembers them.",
    )
    def settings(context: dg.InitResourceContext) -> Iterator[CycleRun]:
        yield from _hold_workspace(scope, context)

    return settings


def _hold_workspace(scope: Scope, context: dg.InitResourceContext) -> Iterator[CycleRun]:
    """Waits for the workspace, holds it, and works on its open or next cycle."""
    path, instance, run, log = scope.path, context.instance, context.run, context.log
    assert instance and run and log
    with runs.explaining_errors(instance, run), ExitStack() as held:
        with refusals.cancelling(scope, instance, run):
            make_folder(path)
            inherited = {tag: "false" for tag in (runs.OUTAGE_TAG, CAUSE_TAG) if tag in run.tags}
            instance.add_run_tags(run.run_id, runs.process_tags(path, run.run_id) | inherited)
            given = context.resource_config or {}
            if given and _settings_were_saved(instance, run):
                log.info("This re-execution keeps the workspace's present settings.")
                given = {}
            preset, changes = launchpad.read(given, path)
            preparing.choose(path, preset, changes)  # A bad setting is refused before the wait.

            from prowl.stages.runtime import open_runtime

            _lock_in_turn(path, held, log)
            runtime = held.enter_context(open_runtime(path, preparing.choose(path, preset, changes), log.info))
            instance.add_run_tags(run.run_id, {runs.SAVED_TAG: "true"})
            if names := [key for key in FIELDS if launchpad.has(changes, key)]:
                log.info(f"The workspace has saved this launch's {', '.join(names)}.")
            runs.close_dead_runs(instance, run.run_id, scope)
            runs.follow_cancel(instance, run, scope)
            cycle = _cycle_of(scope, run, cycles.next_id(runtime.workspace))
            refusals.require_ready(scope, run, runtime.workspace, cycle)
        # Dagster doesn't tell a resource of a step's error.
        tracking.attach(runtime, lambda: bool(instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)))
        yield CycleRun(runtime, cycle)


def _settings_were_saved(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Says whether this is a re-execution of a run that saved the same settings. Newer ones may have replaced them."""
    while run.parent_run_id and (parent := instance.get_run_by_id(run.parent_run_id)):
        if parent.run_config == run.run_config and parent.tags.keys() & {runs.SAVED_TAG, runs.CYCLE_TAG}:
            return True
        run = parent
    return False


def _lock_in_turn(path: Path, held: ExitStack, log: logging.Logger) -> None:
    for attempt in itertools.count():
        try:
            return held.enter_context(preparing.locked(path))
        except Busy as busy:
            if not attempt:
                log.info(f"{busy} This run waits for its turn.")
            time.sleep(_POLL_S)


def _cycle_of(scope: Scope, run: dg.DagsterRun, next_id: int) -> int:
    """A run that is meant for one cycle keeps to it, and has nothing to do if another run has finished that."""
    if runs.CYCLE_TAG not in run.tags:
        meant = run.tags.get(runs.REQUESTED_TAG, "")
    else:  # It has its tags from an earlier run.
        steps, first = run.step_keys_to_execute, scope.name(order.CYCLE[0].name)
        meant = run.tags[runs.CYCLE_TAG] if steps and first not in steps and run.parent_run_id else ""
    return min(int(meant), next_id) if meant.isdecimal() and int(meant) else next_id
