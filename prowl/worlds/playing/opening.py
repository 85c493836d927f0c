"""This module opens the reference that a workspace's settings name."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from infra.registry.tables import Cycle
from prowl.config.schema import COMPILED, Config
from prowl.errors import ConfigError, ReferenceFault
from prowl.workspace import Record, catalogue, cycles, inbox, open_workspace
from prowl.workspace.preparing import code_folder
from prowl.worlds.loading.isolation import interpreter
from prowl.worlds.playing import filming
from prowl.worlds.reference.reference import Reference, open_reference
from world_model.data.spec import WorldSpec


@contextmanager
def open_world(path: Path, config: Config) -> Iterator[Reference]:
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
    with ExitStack() as stack:
        folder = code_folder(path, config)
        world = replace(world, python=world.python and interpreter(world.python, folder))
        reference = stack.enter_context(open_reference(world, folder))
        if config.renderer.enabled and _needs_render_mode(reference):
            stack.close()
            try:
                asked = replace(world, kwargs={**world.kwargs, "render_mode": filming.RENDER_MODE})
                reference = stack.enter_context(open_reference(asked, folder))
            except ReferenceFault:  # It takes no such argument, and a run will say that it gives no frames.
                reference = stack.enter_context(open_reference(world, folder))
        if stored := _stored_spec(path):
            reference.adopt(stored)
        yield reference


def _needs_render_mode(reference: Reference) -> bool:
    """Some simulators draw only if they were built to."""
    return not (reference.camera or "render_mode" in reference.config.kwargs) and bool(
        filming.why_no_pictures(reference)
    )


def _stored_spec(path: Path) -> WorldSpec | None:
    """Returns the spec that the workspace's episodes are stored under, if it has any yet."""
    if not Record.read(path):
        return None
    with open_workspace(path) as workspace:
        found = cycles.result_of(workspace, cycles.BASE, "captures")
        with workspace.registry.transaction() as tx:
            base = tx.one(Cycle, id=cycles.BASE)
        if found := found or (base.plan if base and "spec" in base.plan else None):
            return WorldSpec.from_json(found["spec"])
        schemas = (inbox.manifest_of(workspace, row)["schema"] for row in inbox.imports(workspace))
        return next((WorldSpec.from_json(schema["world"]) for schema in schemas), None)
