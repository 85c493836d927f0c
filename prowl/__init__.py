"""Prowl trains agents and their simulator together."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from prowl.api import load_agents, load_batch, load_env, load_renderer, load_sb3_env, load_vector_env, load_world
from prowl.imports import NEEDS_WSL, own_packages

if TYPE_CHECKING:
    from prowl.errors import ProwlError
    from prowl.runs import FinishedStage, Run, train

__all__ = [
    "FinishedStage",
    "ProwlError",
    "Run",
    "load_agents",
    "load_batch",
    "load_env",
    "load_renderer",
    "load_sb3_env",
    "load_vector_env",
    "load_world",
    "train",
]
# These are imported on first use, so that importing Prowl takes no time.
_LAZY = {"FinishedStage": "prowl.runs", "ProwlError": "prowl.errors", "Run": "prowl.runs", "train": "prowl.runs"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'prowl' has no attribute {name!r}")
    if sys.platform == "win32" and name != "ProwlError":
        raise __getattr__("ProwlError")(NEEDS_WSL)
    with own_packages():
        return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
