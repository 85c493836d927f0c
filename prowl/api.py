"""These functions load trained models. They import none of Ray, Dagster and DeepSpeed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from prowl.imports import own_packages

if TYPE_CHECKING:
    import torch
    from stable_baselines3.common.vec_env import VecEnv

    from agents.team import Team
    from world_model.envs.batch import WorldBatch
    from world_model.envs.env import LearnedEnv
    from world_model.envs.gymnasium_envs import LearnedGymEnv, LearnedVectorEnv
    from world_model.envs.steps import Compilation
    from world_model.envs.streams import Screens
    from world_model.simulation.checkpoint import Checkpoint, LearnedWorld

Place = str | PathLike[str]
MAX_WORLDS = 2**22


def load_world(
    ref: Place = "world_model@champion", workspace: Place | None = None, *, compiled: Compilation = True
) -> LearnedEnv:
    """Loads a version of the learned world as a PettingZoo parallel environment. `ref` may be an exported folder.

    Compiling its step takes a few seconds, once on each machine for each world. `compiled=False` steps in plain torch.
    `compiled="native"` steps fastest, but needs a C++ compiler and a minute or two for the first load.
    """
    with own_packages():
        from world_model.envs.env import LearnedEnv
        from world_model.simulation.checkpoint import LearnedWorld

        return LearnedEnv(LearnedWorld.from_checkpoint(_checkpoint("world_model", ref, workspace)), compiled)


def load_env(
    ref: Place = "world_model@champion",
    workspace: Place | None = None,
    *,
    compiled: Compilation = True,
    render_mode: str | None = None,
    renderer: Place = "renderer@champion",
) -> LearnedGymEnv:
    """Loads a learned world of one agent as a Gymnasium environment.

    Its `render()` draws with that version of the renderer. Gymnasium's wrappers need `render_mode="rgb_array"` too.
    """
    with _mistakes_named():
        from world_model.envs.env import LearnedEnv
        from world_model.envs.gymnasium_envs import LearnedGymEnv

        world = LearnedEnv(_world_of_one_agent(ref, workspace, "load_world"), compiled)
        return LearnedGymEnv(world, partial(load_renderer, renderer, workspace), render_mode)


def load_vector_env(
    ref: Place = "world_model@champion",
    workspace: Place | None = None,
    num_envs: int = 256,
    *,
    device: torch.device | str = "cpu",
    uncertainty: bool = False,
    compiled: Compilation | None = None,
) -> LearnedVectorEnv:
    """Loads copies of a learned world of one agent as a Gymnasium vector environment. See `load_batch` for the rest."""
    with _mistakes_named():
        from world_model.envs.gymnasium_envs import LearnedVectorEnv

        world = _world_of_one_agent(ref, workspace, "load_batch")
        return LearnedVectorEnv(_batch(world, num_envs, device, uncertainty, compiled))


def load_sb3_env(
    ref: Place = "world_model@champion",
    workspace: Place | None = None,
    num_envs: int = 256,
    *,
    device: torch.device | str = "cpu",
    compiled: Compilation | None = None,
) -> VecEnv:
    """Loads what `load_vector_env` does, as a `VecEnv` of Stable-Baselines3 that records each episode's return."""
    with _mistakes_named():
        from prowl.extras import require_extra

        require_extra("sb3", "load_sb3_env", "stable_baselines3")
        from stable_baselines3.common.vec_env import VecMonitor

        from world_model.envs.sb3_env import LearnedVecEnv

        return VecMonitor(LearnedVecEnv(load_vector_env(ref, workspace, num_envs, device=device, compiled=compiled)))


def load_batch(
    ref: Place = "world_model@champion",
    workspace: Place | None = None,
    worlds: int = 4096,
    device: torch.device | str = "cpu",
    *,
    uncertainty: bool = False,
    compiled: Compilation | None = None,
) -> WorldBatch:
    """Loads copies of any learned world, which step together as tensors on `device`.

    With `uncertainty`, each step's infos have the same figure as those of `load_world`, which takes more time.
    Unless `compiled` says otherwise, the step is compiled on the CPU if that is faster for its size.
    On a GPU, `compiled=True` replays it as a CUDA graph.
    """
    with _mistakes_named():
        from world_model.simulation.checkpoint import LearnedWorld

        world = LearnedWorld.from_checkpoint(_checkpoint("world_model", ref, workspace))
        return _batch(world, worlds, device, uncertainty, compiled)


def load_agents(ref: Place = "agents@champion", workspace: Place | None = None) -> Team:
    """Loads a version of the agents. Call `reset()` for each episode, then `act(observations)` for each step.

    In the plain simulator, hold each action for the team's `action_repeat` steps. A learned world needs only one.
    """
    with own_packages():
        from agents.team import Team

        return Team.from_checkpoint(_checkpoint("agents", ref, workspace))


def load_renderer(ref: Place = "renderer@champion", workspace: Place | None = None) -> Screens:
    """Loads a version of the renderer. Call `render(env)` after each reset and step of a loaded world."""
    with own_packages():
        from world_model.envs.streams import Screens
        from world_model.renderer.kinds import renderer_from

        return Screens(renderer_from(_checkpoint("renderer", ref, workspace)))


@contextmanager
def _mistakes_named() -> Iterator[None]:
    with own_packages():
        from prowl.errors import mistakes_as_prowl_errors

        with mistakes_as_prowl_errors():
            yield


def _batch(
    world: LearnedWorld, worlds: int, device: torch.device | str, uncertainty: bool, compiled: Compilation | None
) -> WorldBatch:
    import torch

    from prowl.errors import ProwlError
    from world_model.envs.batch import WorldBatch
    from world_model.envs.steps import pays_to_compile

    if not isinstance(worlds, Integral) or not 1 <= worlds <= MAX_WORLDS:
        raise ProwlError(f"The number of worlds must be a whole number from 1 to {MAX_WORLDS:,}, not {worlds!r}.")
    try:
        on_cpu = torch.empty(0, device=device).is_cpu
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ProwlError(f"The device {device!r} can't be used: {str(error).splitlines()[0]}") from None
    if compiled is None:
        compiled = on_cpu and pays_to_compile(world.model, worlds)
    return WorldBatch(world, int(worlds), device, uncertainty, compiled)


def _world_of_one_agent(ref: Place, workspace: Place | None, other_loader: str) -> LearnedWorld:
    from prowl.errors import ProwlError
    from world_model.simulation.checkpoint import LearnedWorld

    world = LearnedWorld.from_checkpoint(_checkpoint("world_model", ref, workspace))
    if (count := len(world.model.spec.participants)) != 1:
        raise ProwlError(f"Gymnasium's interface is for one agent, and this world has {count}. Use {other_loader}.")
    return world


def _checkpoint(name: str, ref: Place, workspace: Place | None) -> Checkpoint:
    from prowl.errors import ProwlError
    from prowl.workspace import models, open_workspace

    if "@" not in str(ref) or Path(ref).is_dir():
        if not Path(ref).is_dir():
            raise ProwlError(f"{str(ref)!r} is neither a REF, such as {name}@champion, nor an exported folder.")
        found, checkpoint = models.read_export(Path(ref))
    else:
        with open_workspace(workspace) as opened:
            version = models.find(opened, str(ref))
            found, checkpoint = version.name, models.checkpoint_of(opened, version)
    if found != name:
        raise ProwlError(f"{ref} is a version of {found}, not of {name}.")
    return checkpoint
