"""Keeps the old names of moved modules, classes and functions working. The table of moves is `moves.txt`.

An old module name gives the very same object as the new one, so patching either patches both.
"""

import copyreg
import importlib
import importlib.util
import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from prowl.imports import ROOT

_NOTHING = "nothing"
_LINES = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
MOVES: dict[str, str] = dict(line.split(" -> ") for line in _LINES if line and not line.startswith("#"))


def current_name(module: str) -> str:
    """Returns the name that a module has now, however often it has moved."""
    while MOVES.get(module, _NOTHING) != _NOTHING:
        module = MOVES[module]
    return module


# Both map the current name of a module to the attributes that it has lost.
_MOVED_MODULES: dict[str, dict[str, str]] = defaultdict(dict)
_MOVED_NAMES: dict[str, dict[str, str]] = defaultdict(dict)
for _old, _new in MOVES.items():
    _owner, _, _name = _old.rpartition(":" if ":" in _old else ".")
    if ":" in _old:
        _MOVED_NAMES[current_name(_owner)][_name] = _new
    elif current_name(_old) != f"{current_name(_owner)}.{_name}":  # A module that moved with its package isn't lost.
        _MOVED_MODULES[current_name(_owner)][_name] = _old
_UNPATCHED: dict[tuple[ModuleType, str], Any] = {}


def warn(old: str, new: str, stacklevel: int = 3) -> None:
    """Warns the caller's caller that it uses an old name."""
    warnings.warn(f"{old} is deprecated. Use {new}.", DeprecationWarning, stacklevel=stacklevel)


class _ModuleWithMoves(ModuleType):
    """A module that forwards the attributes which it has lost to their new places."""

    def _new_place(self, name: str) -> tuple[ModuleType, str] | None:
        moved = _MOVED_NAMES.get(self.__name__, {})
        if name in vars(self) or name.startswith("__") or not (target := moved.get(name) or moved.get("*")):
            return None
        module_name, _, new_name = target.partition(":")
        module, new_name = importlib.import_module(current_name(module_name)), new_name or name
        if name not in moved and not hasattr(module, name):
            return None
        warn(f"{self.__name__}.{name}", f"{module.__name__}.{new_name}", stacklevel=4)
        return module, new_name

    def __getattr__(self, name: str) -> Any:
        if old := _MOVED_MODULES.get(self.__name__, {}).get(name):
            if MOVES[old] != _NOTHING:
                warn(old, current_name(old))
            return importlib.import_module(current_name(old))
        if place := self._new_place(name):
            return getattr(*place)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, ModuleType) and (place := self._new_place(name)):
            _UNPATCHED.setdefault(place, getattr(*place))
            setattr(*place, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """pytest and unittest.mock undo a patch of a forwarded name by deleting it."""
        if (place := self._new_place(name)) and place in _UNPATCHED:
            setattr(*place, _UNPATCHED.pop(place))
        else:
            super().__delattr__(name)


class _RenamedAttribute:
    """Forwards the old name of a method or an attribute to the new one."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new

    def __get__(self, instance: Any, owner: type) -> Any:
        warn(self.old, self.new)
        return getattr(owner if instance is None else instance, self.new)

    def __set__(self, instance: Any, value: Any) -> None:
        warn(self.old, self.new)
        setattr(instance, self.new, value)


def _add_old_names(module: ModuleType) -> None:
    module.__class__ = _ModuleWithMoves
    for old, new in _MOVED_NAMES.get(module.__name__, {}).items():
        if "." in old:
            owner, _, attribute = old.partition(".")
            setattr(getattr(module, owner), attribute, _RenamedAttribute(old, new.rpartition(".")[2]))


class _SourceLoader(SourceFileLoader):
    """Loads a module as usual, and then adds the names that it has lost."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _OldNameLoader(SourceFileLoader):
    """Gives the new module for an old name, and its code for `python -m`."""

    def exec_module(self, module: ModuleType) -> None:
        if MOVES[self.name] == _NOTHING:
            _add_old_names(module)
        else:
            warn(self.name, current_name(self.name))
            sys.modules[self.name] = importlib.import_module(current_name(self.name))

    def get_code(self, fullname: str) -> CodeType | None:
        warn(self.name, current_name(self.name))
        return super().get_code(fullname)


def _is_ours(name: str) -> bool:
    """A user's package may have the same name as one of Prowl's."""
    package = name.partition(".")[0]
    origin = getattr(sys.modules.get(package), "__file__", None)
    return origin is not None and Path(origin).resolve().parent == ROOT / package


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (name in MOVES or name in _MOVED_NAMES or name in _MOVED_MODULES) or not _is_ours(name):
            return None
        if name not in MOVES:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = _SourceLoader(name, spec.origin)
            return spec
        if MOVES[name] == _NOTHING:
            return ModuleSpec(name, _OldNameLoader(name, ""), is_package=True)
        new = importlib.util.find_spec(current_name(name))
        return new and ModuleSpec(name, _OldNameLoader(name, str(new.origin)), origin=new.origin)


def install() -> None:
    """Makes old names work, in the modules that are already imported and in all later ones."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for name in (*_MOVED_NAMES, *_MOVED_MODULES):
        if type(sys.modules.get(name)) is ModuleType and _is_ours(name):
            _add_old_names(sys.modules[name])


# Ray pickles the modules that a closure refers to, and by itself knows how only for plain ones.
copyreg.pickle(_ModuleWithMoves, lambda module: (importlib.import_module, (module.__name__,)))  # type: ignore[arg-type,return-value]
