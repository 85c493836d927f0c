"""A stage's outputs appear all at once, or not at all."""

import json
from collections.abc import Callable
from typing import Any

from infra.registry.database import Transaction
from infra.registry.tables import StoredObject
from prowl.workspace import Workspace


class StagedWrites:
    """Objects go to the store at once, and become visible together when `commit` writes the registry."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._objects: dict[str, StoredObject] = {}
        self._writes: list[Callable[[Transaction], object]] = []

    def put(self, data: bytes, label: str) -> str:
        """Stores an object, and returns its digest. `label` is how `prowl verify` names it."""
        digest = self.workspace.store.put(data)
        self._objects[digest] = StoredObject(digest=digest, size=len(data), label=label)
        return digest

    def put_json(self, document: dict[str, Any], label: str) -> str:
        return self.put(json.dumps(document, sort_keys=True).encode(), label)

    def on_commit(self, write: Callable[[Transaction], object]) -> None:
        self._writes.append(write)

    def commit(self) -> None:
        with self.workspace.registry.transaction() as tx:
            for digest, row in self._objects.items():
                if tx.one(StoredObject, digest=digest) is None:
                    tx.add(row)
            for write in self._writes:
                write(tx)
