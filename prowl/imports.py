"""Keeps Prowl's top-level packages and a user's modules of the same names apart.

`agents.py` is a likely name in the folder of someone who trains agents.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

PACKAGES = ("agents", "infra", "pipelines", "world_model")
ROOT = Path(__file__).resolve().parent.parent
# Prowl's locks and signals, and DeepSpeed, need POSIX.
NEEDS_WSL = "Prowl doesn't run on Windows itself. Run it in WSL, which `wsl --install` sets up."

_set_aside: dict[bool, dict[str, ModuleType]] = {True: {}, False: {}}  # by whether they are Prowl's


@contextmanager
def own_packages() -> Iterator[None]:
    """Inside, the package names mean Prowl's."""
    with _meaning(own=True, names=PACKAGES, path=[str(ROOT)]):
        yield


@contextmanager
def user_folder(folder: Path) -> Iterator[None]:
    """Inside, the folder is importable, and its modules win over Prowl's packages."""
    clashes = tuple(name for name in PACKAGES if (folder / f"{name}.py").exists() or (folder / name).is_dir())
    with _meaning(own=False, names=() if folder.resolve() == ROOT else clashes, path=[str(folder)]):
        yield


def _take(names: tuple[str, ...]) -> dict[str, ModuleType]:
    return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] in names}


@contextmanager
def _meaning(*, own: bool, names: tuple[str, ...], path: list[str]) -> Iterator[None]:
    """Afterwards each name means what it meant before. One that wasn't imported yet is left to `sys.path`."""
    before = list(sys.path)
    others = tuple(name for name in names if _resolves_to_own(name) != own)
    displaced = _take(others)
    sys.modules.update({key: module for key, module in _set_aside[own].items() if key.partition(".")[0] in others})
    if others or not own:
        sys.path[:0] = path
        importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = [*before, *(entry for entry in sys.path if entry not in before and entry not in path)]
        _set_aside[own].update(_take(others))
        sys.modules.update(displaced)


def _resolves_to_own(name: str) -> bool:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        found = importlib.util.find_spec(name)
        origin = found and found.origin
    return bool(origin) and Path(str(origin)).resolve().parent == ROOT / name
