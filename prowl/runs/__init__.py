"""`prowl.train` makes the same run as `prowl run`, from a script or a notebook."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prowl import paths
from prowl.api import Place, load_agents, load_world
from prowl.cli import launch
from prowl.cli.summary import repair_line
from prowl.config.schema import IN_MEMORY
from prowl.errors import ProwlError, mistakes_as_prowl_errors
from prowl.imports import own_packages
from prowl.operations import metrics
from prowl.runs.arguments import read_arguments
from prowl.runs.display import Display
from prowl.workspace import ledger, open_workspace, preparing
from prowl.workspace.results import Result
from prowl.worlds import in_memory

if TYPE_CHECKING:
    import pyarrow

    from agents.team import Team
    from world_model.envs.env import LearnedEnv


@dataclass(frozen=True)
class FinishedStage:
    """A callback is given one of these when a stage has stored its result. The base stages have cycle 0."""

    stage: str
    cycle: int
    real_steps: int  # All that the budget has paid for so far.
    seconds: float
    result: Result = field(repr=False)


class Run:
    """A run is a handle on a workspace, and always reads what is there now. `Run(folder)` opens an earlier one."""

    def __init__(self, workspace: Place | None = None) -> None:
        self.workspace: Path = paths.workspace_path(workspace)
        self._callables: dict[str, Callable[..., Any]] = {}  # those that `train` was given, and that can't be imported

    def __repr__(self) -> str:
        return f"prowl.Run({str(self.workspace)!r})"

    def agents(self) -> Team:
        """Loads the champion agents."""
        with mistakes_as_prowl_errors():
            return load_agents(workspace=self.workspace)

    def world(self) -> LearnedEnv:
        """Loads the champion world model, as a PettingZoo parallel environment."""
        with mistakes_as_prowl_errors():
            return load_world(workspace=self.workspace)

    def metrics(self, *, base: bool = False) -> pyarrow.Table:
        """Returns a row for each complete cycle. With `base`, the first models' figures come first, as cycle 0."""
        with own_packages(), mistakes_as_prowl_errors(), open_workspace(self.workspace) as workspace:
            return metrics.as_table([row for row in metrics.by_cycle(workspace) if base or row["cycle"]])

    def repair(self, policy: Any, real_steps: int = 500, *, progress: bool = True) -> dict[str, Any]:
        """Spends real steps where a policy goes, fine-tunes the world model there, and promotes it if it is better.

        `policy` is a callable as in `policies.*`, a model of Stable-Baselines3, or a name that `prowl repair` takes.
        """
        name = os.fspath(policy) if isinstance(policy, str | os.PathLike) else f"{IN_MEMORY}policy"
        with own_packages(), mistakes_as_prowl_errors(), ExitStack() as stack:
            stack.enter_context(in_memory.offering(self._callables | {f"{IN_MEMORY}policy": policy}))
            with open_workspace(self.workspace) as workspace:
                choices = workspace.record.choices
            runtime, terminal = stack.enter_context(
                launch.shown_runtime(self.workspace, choices, Display(progress).showing)
            )
            from prowl.operations import repairing

            terminal.tell(repair_line(result := repairing.repair(runtime, name, real_steps)))
            return result


def train(
    world: str | Callable[..., Any] | None = None,
    workspace: Place | None = None,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callable[[FinishedStage], object]] = (),
    progress: bool = True,
) -> Run:
    """Runs, or resumes, until the workspace has as many complete cycles as its settings ask for.

    `world` is a name, as in `world.name`, or any callable that makes an environment. `settings` has the keys that
    `prowl settings` lists, dotted or nested. An error that a callback raises stops the run, which can be resumed.
    """
    listeners = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, listeners)):
        raise ProwlError(f"callbacks must be a list of functions, not {callbacks!r}.")
    run = Run(workspace)
    layers, callables = read_arguments(world, settings)  # Here `agents` still means the user's module, if there is one.
    run._callables = callables
    with own_packages(), mistakes_as_prowl_errors(), in_memory.offering(callables), ExitStack() as stack:
        choices = preparing.choose(run.workspace, preset, *layers)
        config = choices.resolve()
        if config.world.workers > 1 or config.ray.address:  # If workers can't be given a callable, say so at once.
            needed = (config.world.name, config.world.adapter, config.world.reward or "", *config.own_policies)
            in_memory.pickled(needed, shared_files=not config.ray.address)
        display = Display(progress)
        runtime, terminal = stack.enter_context(launch.shown_runtime(run.workspace, choices, display.showing))

        def call_back(cycle: int, result: Result) -> None:
            spent = ledger.spent(runtime.workspace)
            finished = FinishedStage(result.stage, cycle, spent, result.seconds, result)
            with display.paused():
                for listener in listeners:
                    listener(finished)

        runtime.listeners += [call_back] if listeners else []
        launch.run_cycles(runtime, terminal)
    return run
