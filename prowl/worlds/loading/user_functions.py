"""Several settings name a user's own function, as `module:callable`."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from prowl.errors import ProwlError
from prowl.imports import user_folder
from prowl.worlds.loading.environments import attribute


def import_function(key: str, target: str, folder: Path) -> Callable[..., Any]:
    """Imports what the setting `key` names, from the user's folder or from an installed package."""
    try:
        with user_folder(folder):
            return attribute(target)
    except Exception as error:
        raise ProwlError(f"{key} can't be loaded: {type(error).__name__}: {error}") from error


def takes(function: Callable[..., Any], arguments: Sequence[str]) -> bool:
    """Says whether it can be called with these positional arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True
