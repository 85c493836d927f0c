"""A scope ties a set of Dagster definitions to a workspace, and keeps their names apart from those of other sets."""

from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from prowl.paths import workspace_path


@dataclass(frozen=True)
class Scope:
    """Without a `workspace`, each run and tick uses the one that PROWL_WORKSPACE names at that moment."""

    workspace: Path | None = None
    prefix: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return workspace_path(self.workspace)

    def key(self, stage: str) -> dg.AssetKey:
        """Returns the key of a stage's asset."""
        return dg.AssetKey([*self.prefix, stage])

    def name(self, plain: str) -> str:
        """Returns the name of a job, op, group, resource, sensor or schedule."""
        return "_".join([*self.prefix, plain])


DEFAULT = Scope()
