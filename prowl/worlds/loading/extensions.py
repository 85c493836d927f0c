"""The `extensions.*` settings name a user's own screens, promotion rules and metrics, as `module:callable`."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prowl.config.schema import ExtensionsConfig
from prowl.errors import ProwlError
from prowl.workspace import Workspace
from prowl.worlds.loading.user_functions import import_function, takes
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

_ARGUMENTS = {
    "screens": ("evidence",),
    "world_rules": ("contest",),
    "agent_rules": ("episodes", "spec"),
    "metrics": ("episode", "spec"),
}


@dataclass(frozen=True)
class Extension:
    """This is one of the user's functions, with the key of the setting that names it."""

    key: str
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def own_name(self) -> str:
        """Among Prowl's own screens and rules it goes by this name, which can't be one of theirs."""
        return f"own_{self.name}"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports an error inside the block as this extension's."""
        try:
            yield
        except Exception as error:
            raise ProwlError(f"{self.key} failed: {type(error).__name__}: {error}.") from error


def require_loadable(config: ExtensionsConfig, folder: Path) -> None:
    """Imports every extension and checks its arguments, before a run spends anything."""
    for key, target in config.targets.items():
        _load(key, target, folder)


def load(workspace: Workspace, kind: str) -> list[Extension]:
    """Returns the extensions of one kind, such as "screens"."""
    targets, folder = workspace.plain_config.extensions.targets, Path(workspace.record.code_folder)
    return [_load(key, target, folder) for key, target in targets.items() if key.startswith(f"extensions.{kind}.")]


def measure(workspace: Workspace, episodes: Sequence[Episode], spec: WorldSpec) -> dict[str, float]:
    """Returns the mean of each of `extensions.metrics` over the episodes."""
    means = {}
    for metric in load(workspace, "metrics") if episodes else ():
        with metric.blamed():
            means[metric.name] = statistics.fmean(float(metric.function(episode, spec)) for episode in episodes)
            if not math.isfinite(means[metric.name]):
                raise ValueError("it gave NaN or infinity")
    return means


def _load(key: str, target: str, folder: Path) -> Extension:
    function, arguments = import_function(key, target, folder), _ARGUMENTS[key.split(".")[1]]
    if not takes(function, arguments):
        raise ProwlError(f"{key} must be a function that takes ({', '.join(arguments)}), and {target} isn't.")
    return Extension(key, function)
