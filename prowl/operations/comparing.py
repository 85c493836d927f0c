"""`prowl compare` sets workspaces side by side. Those that differ only in their seed form one group."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from infra.registry.tables import Document
from prowl.errors import ProwlError
from prowl.operations import metrics
from prowl.operations.status import status
from prowl.paths import workspace_path
from prowl.workspace import open_workspace

MAX_WORKSPACES = 500
# These say where a run keeps and sends things, which doesn't change what it learns.
_IGNORED = ("store.", "registry.", "ray.", "logging.", "recovery.", "automation.")


def compare(folders: Sequence[Path]) -> Document:
    """Returns each workspace's figures, and for each group the settings that aren't the same in all groups."""
    paths = [workspace_path(folder) for folder in folders]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise ProwlError(f"{repeated[0]} is named twice.")
    if not 2 <= len(paths) <= MAX_WORKSPACES:
        raise ProwlError(f"Name from 2 to {MAX_WORKSPACES} workspaces to compare.")
    groups: list[Document] = []
    workspaces = []
    for folder, path in zip(folders, paths, strict=True):
        with open_workspace(path) as workspace:
            shown = {"preset": workspace.record.preset, **workspace.record.choices.shown()}
            seed = shown.pop("seed")
            settings = {key: value for key, value in shown.items() if not key.startswith(_IGNORED)}
            groups += [settings] if settings not in groups else []
            test = status(workspace)["test"] or {}
            workspaces.append(
                {
                    "workspace": str(folder),
                    "group": groups.index(settings) + 1,
                    "world": workspace.world_name,
                    "seed": seed,
                    "test": metrics.by_team("real_return", test.get("real_return")),
                    "cycles": metrics.by_cycle(workspace),
                }
            )
    differing = [key for key in groups[0] if any(settings[key] != groups[0][key] for settings in groups)]
    return {
        "groups": [
            {"group": number, "settings": {key: settings[key] for key in differing}}
            for number, settings in enumerate(groups, 1)
        ],
        "workspaces": workspaces,
    }
