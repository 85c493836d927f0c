"""Executes a job in this process, and records the run in the workspace's Dagster instance."""

import uuid
from collections.abc import Sequence
from functools import cache

import dagster as dg

from pipelines import runs
from pipelines.assets import pending_assets
from pipelines.definitions import defs
from pipelines.resources import CycleRun
from pipelines.scope import DEFAULT, Scope
from prowl.operations import dagster_home
from prowl.stages.runtime import Runtime
from prowl.workspace import Workspace

_INSTANCES: dict[Workspace, dg.DagsterInstance] = {}


def execute(job: str, runtime: Runtime, cycle: int, stages: Sequence[str] | None = None) -> None:
    """Executes the job, or only the given stages of it. A cycle leaves out what it has materialised already."""
    workspace, run_id = runtime.workspace, str(uuid.uuid4())
    instance = _instance_of(workspace)
    runs.close_dead_runs(instance, run_id, Scope(workspace.path))
    selected = frozenset(map(dg.AssetKey, stages or ()))
    if job == "cycle":
        pending = frozenset(pending_assets(DEFAULT, instance, workspace, cycle))
        if not (selected := pending & (selected or pending)):
            return
    tags = {runs.LAUNCHER_TAG: "prowl run", runs.CYCLE_TAG: str(cycle)} | runs.process_tags(workspace.path, run_id)
    try:
        _definition(job, selected).execute_in_process(
            instance=instance, resources={"settings": CycleRun(runtime, cycle)}, tags=tags, run_id=run_id
        )
    except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
        dagster_home.record_ctrl_c(instance, run_id)
        raise KeyboardInterrupt from None


def _instance_of(workspace: Workspace) -> dg.DagsterInstance:
    """Opening an instance is slow, so it stays open for as long as the workspace does."""
    if workspace not in _INSTANCES:
        home = dagster_home.prepare(workspace.path)
        _INSTANCES[workspace] = workspace.stack.enter_context(dg.DagsterInstance.from_config(str(home)))
        workspace.stack.callback(_INSTANCES.pop, workspace)
    return _INSTANCES[workspace]


@cache
def _definition(job: str, selected: frozenset[dg.AssetKey]) -> dg.JobDefinition:
    definition = defs.resolve_job_def(job)
    return definition.get_subset(asset_selection=selected) if selected else definition
