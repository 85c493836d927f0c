"""`prowl verify` checks that a workspace's objects are intact, and mends those that aren't."""

from contextlib import suppress

from infra.errors import Damaged
from infra.registry.tables import Document, StoredObject, TrainingState
from prowl.errors import RESTORE
from prowl.progress import Progress
from prowl.workspace import Workspace, preparing


def verify(workspace: Workspace, progress: Progress) -> Document:
    """Reads every registered object, and names those that are missing or changed."""
    if problem := registry_problem(workspace):
        return {"ok": False, "checked": 1, "damaged": [{"object": "the registry", "digest": None, "problem": problem}]}
    preparing.require_records(workspace)
    labels, problems = registered(workspace), {}
    for index, digest in enumerate(labels):
        progress("Checking objects", index, len(labels))
        try:
            workspace.store.get(digest)
        except Damaged as error:
            problems[digest] = str(error)
    still = registered(workspace) if problems else {}  # a run drops its checkpoints as it goes
    damaged = [{"object": labels[key], "digest": key, "problem": problems[key]} for key in problems if key in still]
    return {"ok": not damaged, "checked": len(labels), "damaged": damaged}


def registry_problem(workspace: Workspace) -> str | None:
    corruption = workspace.registry.corruption()
    return f"{workspace.registry.name} is corrupt ({corruption}). {RESTORE}" if corruption else None


def mend(workspace: Workspace, donor: Workspace, progress: Progress) -> Document:
    """Takes each damaged object from another workspace that has it whole."""
    report, mended = verify(workspace, progress), []
    for entry in report["damaged"]:
        if entry["digest"]:
            with suppress(Damaged):
                workspace.store.get(workspace.store.put(donor.store.get(entry["digest"])))
                mended.append(entry)
    left = [entry for entry in report["damaged"] if entry not in mended]
    return report | {"ok": not left, "damaged": left, "mended": [entry["object"] for entry in mended]}


def registered(workspace: Workspace) -> dict[str, str]:
    """Returns a label for every registered object, by digest."""
    with workspace.registry.transaction() as tx:
        states = {row.digest: f"a checkpoint of the {row.name}" for row in tx.all(TrainingState)}
        return states | {row.digest: row.label for row in tx.all(StoredObject)}
