"""What the code below the stages may ask of a run.

A function names the smallest of these protocols that it uses, so its signature shows what it can touch.
`prowl.stages.runtime.Runtime` satisfies all of them.
"""

from typing import Protocol

from agents.team import Team
from infra.registry.tables import Version
from prowl.config.schema import Config
from prowl.execution.instances.scheduling import Instances
from prowl.workspace import Workspace
from prowl.workspace.episode_log import EpisodeLog
from prowl.workspace.training_states import TrainingStates
from prowl.worlds.reference.reference import Reference
from world_model.data.spec import WorldSpec
from world_model.simulation.checkpoint import LearnedWorld


class HasSettings(Protocol):
    """It gives the settings, and the seeds that descend from them."""

    config: Config

    def seed(self, cycle: int, purpose: str, index: int = 0) -> int: ...


class HasData(HasSettings, Protocol):
    """It gives what the workspace has stored. It can't take a real step."""

    workspace: Workspace
    episodes: EpisodeLog
    declared_spec: WorldSpec  # as the reference or the recordings give it, before the captures complete it

    @property
    def spec(self) -> WorldSpec: ...

    def world(self, version: Version) -> LearnedWorld: ...

    def team(self, version: Version) -> Team: ...


class HasReference(HasData, Protocol):
    """It also gives the reference, to reset and to draw, and reports progress."""

    @property
    def reference(self) -> Reference: ...

    def progress(self, task: str, done: int, total: int) -> None: ...


class CanCollect(HasReference, Protocol):
    """It also gives the running instances of the reference, which take real steps."""

    @property
    def instances(self) -> Instances: ...


class HasRay(HasSettings, Protocol):
    """It starts or joins Ray when some work needs it."""

    def require_ray(self, purpose: str, cpus: float, gpus: float) -> None: ...


class CanTrain(HasRay, Protocol):
    """It also keeps a training's checkpoints, and reports its progress."""

    training_states: TrainingStates

    def progress(self, task: str, done: int, total: int) -> None: ...


class TrainingContext(CanTrain, HasReference, Protocol):
    """Self-play and the renderer train on stored data, and may consult the reference without stepping it."""
