"""Opens the reference that a workspace's settings name."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from prowl.config.schema import COMPILED, Config
from prowl.errors import ConfigError
from prowl.workspace import Record, catalogue, open_workspace
from prowl.workspace.preparing import code_folder
from prowl.worlds.reference import Reference, open_reference


def open_world(path: Path, config: Config) -> AbstractContextManager[Reference]:
    """Opens the workspace's reference.

    A compiled one is given its source, as its instances can't reach the registry.
    """

    world = config.world
    if world.name.startswith(COMPILED):
        if world.kwargs or not Record.read(path):
            raise ConfigError(
                "A compiled world takes no world.kwargs." if world.kwargs else catalogue.missing(world.name)
            )
        with open_workspace(path) as workspace:
            version = catalogue.usable(workspace, world.name)
            world = replace(world, name=version.ref, kwargs={"source": workspace.store.get(version.digest).decode()})
    return open_reference(world, code_folder(path, config))
