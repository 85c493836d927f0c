"""The verdict on the champions takes seconds to work out, so the workspace keeps the last one while it holds."""

import json
from contextlib import suppress

from infra.files import write_atomically
from infra.registry.tables import Alias, Document, StageResult, Version
from prowl.workspace import Workspace

_FILE = "verdict.json"


def grounds(workspace: Workspace) -> Document:
    """Returns all that a verdict rests on: the champions, and how many stages have given evidence."""
    with workspace.registry.transaction() as tx:
        champions = {alias.name: alias.version for alias in tx.all(Alias, alias="champion")}
        stages = {stage: tx.count(StageResult, stage=stage) for stage in ("base_agents", "evaluation", "test_report")}
        return {"workspace": workspace.record.id, "versions": tx.count(Version), **champions, **stages}


def read(workspace: Workspace) -> Document | None:
    """Returns the saved verdict, unless its grounds have changed."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads((workspace.path / _FILE).read_bytes())
        if saved["grounds"] == grounds(workspace):
            return saved["verdict"]
    return None


def write(workspace: Workspace, verdict: Document, rests_on: Document) -> None:
    with suppress(OSError):  # A workspace that can't be written to can still be judged.
        write_atomically(workspace.path / _FILE, json.dumps({"grounds": rests_on, "verdict": verdict}).encode())
