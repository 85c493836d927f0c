"""These functions load trained models. They import none of Ray, Dagster and DeepSpeed."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from prowl.imports import own_packages

if TYPE_CHECKING:
    from agents.team import Team
    from world_model.checkpoint import Checkpoint
    from world_model.env import LearnedEnv
    from world_model.renderer.streams import Screens

Place = str | PathLike[str]


def load_world(ref: Place = "world_model@champion", workspace: Place | None = None) -> LearnedEnv:
    """Loads a version of the learned world as a PettingZoo parallel environment. `ref` may be an exported folder."""
    with own_packages():
        from world_model.checkpoint import LearnedWorld
        from world_model.env import LearnedEnv

        return LearnedEnv(LearnedWorld.from_checkpoint(_checkpoint("world_model", ref, workspace)))


def load_agents(ref: Place = "agents@champion", workspace: Place | None = None) -> Team:
    """Loads a version of the agents. Call `reset()` for each episode, then `act(observations)` for each step."""
    with own_packages():
        from agents.team import Team

        return Team.from_checkpoint(_checkpoint("agents", ref, workspace))


def load_renderer(ref: Place = "renderer@champion", workspace: Place | None = None) -> Screens:
    """Loads a version of the renderer. Call `render(env)` after each reset and step of a loaded world."""
    with own_packages():
        from world_model.renderer.model import Renderer
        from world_model.renderer.streams import Screens

        return Screens(Renderer.from_checkpoint(_checkpoint("renderer", ref, workspace)))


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
