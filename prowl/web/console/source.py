"""Gives the routes their workspace. It may not exist yet, and runs change it meanwhile."""

import threading
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from infra.errors import NotFound
from prowl.workspace import Record, Workspace, models
from world_model.networks.model import SimulationModel


class NoWorkspaceYet(NotFound):
    """Nothing has run in the folder that the console serves."""


class Source:
    """Opens the workspace when it is first needed, and again whenever its settings change."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack, self._lock = path, stack, threading.Lock()
        self._workspace: Workspace | None = None
        self.model = lru_cache(maxsize=8)(self._model)

    def workspace(self) -> Workspace:
        with self._lock:
            record = Record.read(self._path)
            if record is None:
                raise NoWorkspaceYet("Nothing has run in this workspace yet.")
            if self._workspace is None or self._workspace.record != record:
                self._workspace = Workspace(self._path, record, self._stack)
            return self._workspace

    def _model(self, version: int) -> SimulationModel:
        workspace = self.workspace()
        return models.load_world(workspace, models.numbered(workspace, models.WORLD_MODEL, version)).model


def _source(request: Request) -> Source:
    return request.app.state.source


SourceArg = Annotated[Source, Depends(_source)]


def _workspace(source: SourceArg) -> Workspace:
    return source.workspace()


WorkspaceArg = Annotated[Workspace, Depends(_workspace)]
