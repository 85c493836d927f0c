"""What leaves a workspace carries none of the text in `world.kwargs`, because any of it may be a secret.

The arguments' names, numbers and flags stay. `logging.world_kwargs` lets the text out too.
"""

import re
from typing import Any, TypeVar

from infra.registry.tables import StageResult
from prowl.workspace import Workspace

WITHHELD = "(withheld)"
_ARGUMENTS = ("world.kwargs", "world.variants")
_SECRET_NUMBER = re.compile(r"pass(word|wd|code)|secret|token$|key$|(^|_)pin$", re.IGNORECASE)
_TEXT_IN_A_NAME = re.compile(r"=(?!(-?\d+(\.\d+)?(e[-+]\d+)?|True|False|None)(,|$))")
T = TypeVar("T")


def shareable(workspace: Workspace, document: T) -> T:
    """Returns a copy of settings, lineage, a manifest, figures or any other JSON value that is fit to be sent out."""
    if workspace.plain_config.logging.world_kwargs:
        return document
    phrases = _phrases_with_text(workspace)

    def copy(value: Any, path: str) -> Any:
        is_argument = any(f".{key}." in f"{path}." for key in _ARGUMENTS)
        if isinstance(value, dict):
            return {copy(key, ""): copy(item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, path) for item in value]
        if is_argument and (isinstance(value, str) or _SECRET_NUMBER.search(path.rpartition(".")[2])):
            return WITHHELD
        if isinstance(value, str):
            for phrase in sorted(phrases, key=len, reverse=True):
                value = value.replace(phrase, phrases[phrase])
        return value

    return copy(document, "")


def _phrases_with_text(workspace: Workspace) -> dict[str, str]:
    """Returns a stand-in for each listed variant that is named after its text, and for each of a fork's changes."""
    with workspace.registry.transaction() as tx:
        captured = row.result if (row := tx.one(StageResult, stage="captures")) else {}
    inherited = (captured.get("spec", {}).get("variants") or {}).get("names", ())
    names = dict.fromkeys([*workspace.record.settings["world"].get("variants", {}), *inherited])
    phrases = {name: f"variant_{number}" for number, name in enumerate(names, 1) if _TEXT_IN_A_NAME.search(name)}
    changes = (captured.get("fork") or {}).get("simulator", ())
    return phrases | {
        change: f"a change to {change.partition('=')[0]}" for change in changes if change.startswith(_ARGUMENTS)
    }
