"""Values cross between two Pythons as pickles that name no class of NumPy or Gymnasium, whose versions may differ."""

from __future__ import annotations

import dataclasses
import io
import pickle
import types
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .contact import class_names

_PACKAGE = str(__package__)
_NAMES_OF_PACKAGE = ("prowl.worlds.loading.portable", "prowl_portable")  # in Prowl's process, and in the simulator's
_PROWLS_OWN = ("prowl.worlds.adapter", "world_model.data.")  # An adapter's declarations are from these modules.
ENVIRONMENT = ""
_PROTOCOL = 5
_PLAIN_TYPES = (int, float, str, list, tuple)


class Address(NamedTuple):
    """An object that stays with the simulator is at a path of attributes from a root.

    The root is the environment, an object with this id, or what this `module:callable` gives.
    """

    root: int | str = ENVIRONMENT
    path: tuple[str, ...] = ()


class _Pickler(pickle.Pickler):
    address_of: Callable[[Any], Address | None]

    def reducer_override(self, value: Any) -> Any:
        """Pickle calls this for everything but exact numbers, strings, lists, tuples, sets and dicts."""
        kind = type(value)
        if kind is np.ndarray or issubclass(kind, np.generic):
            if value.dtype.kind in "OV":
                return tuple, (np.ravel(value).tolist(),)
            return _array, (value.dtype.str, value.shape, bytearray(value.tobytes()), kind is not np.ndarray)
        if _goes_by_name(value):
            return NotImplemented
        if issubclass(kind, np.ndarray) or hasattr(kind, "__dlpack__"):  # such as a tensor of torch or JAX
            return _same, (as_array(value.detach().cpu() if hasattr(kind, "detach") else value),)
        if {"gymnasium.Space", "gym.Space"}.intersection(class_names(kind)):
            return _space, _space_arguments(value)
        if issubclass(kind, Mapping):
            return _same, (dict(value),)
        for plain in _PLAIN_TYPES:
            if issubclass(kind, plain):
                return _same, (str.__str__(value) if plain is str else plain(value),)
        if kind in (deque, range, type({}.keys()), type({}.values())):
            return _same, (list(value),)
        address = self.address_of(value)
        return NotImplemented if address is None else (_at, tuple(address))


class _Unpickler(pickle.Unpickler):
    resolve: Callable[[Address], Any]

    def find_class(self, module: str, name: str) -> Any:
        package, _, last = module.rpartition(".")
        if package not in _NAMES_OF_PACKAGE:
            return super().find_class(module, name)
        if name == _at.__name__:
            return lambda root, path: self.resolve(Address(root, path))
        return super().find_class(f"{_PACKAGE}.{last}", name)


def encode(value: Any, address_of: Callable[[Any], Address | None]) -> bytes:
    """Data is copied. Any other object is sent as the address that `address_of` gives it, if it gives one."""
    sink = io.BytesIO()
    pickler = _Pickler(sink, _PROTOCOL)
    pickler.address_of = address_of
    pickler.dump(value)
    return sink.getvalue()


def decode(data: bytes, resolve: Callable[[Address], Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.resolve = resolve
    return unpickler.load()


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value)


def _goes_by_name(value: Any) -> bool:
    """Says whether the other side has the same function or class."""
    if isinstance(value, (type, types.FunctionType)):
        return value.__module__.startswith((_PACKAGE, "builtins", *_PROWLS_OWN))
    return dataclasses.is_dataclass(type(value)) and type(value).__module__.startswith(_PROWLS_OWN)


def _at(root: int | str, path: tuple[str, ...]) -> Any:
    """Marks an address in a pickle. The reader puts its own function in this one's place."""


def _same(value: Any) -> Any:
    return value


def _array(dtype: str, shape: tuple[int, ...], data: bytearray, is_scalar: bool) -> Any:
    array = np.ndarray(shape, dtype, data)
    return array[()] if is_scalar else array


def _space_arguments(space: Any) -> tuple[str, dict[str, Any]]:
    kinds = {name.partition(".")[2] for name in class_names(space)}
    dtype = None if space.dtype is None else space.dtype.str
    if "Box" in kinds:
        return "Box", {"low": space.low, "high": space.high, "dtype": dtype}
    if "Discrete" in kinds:
        return "Discrete", {"n": int(space.n), "start": int(getattr(space, "start", 0)), "dtype": dtype}
    if "MultiDiscrete" in kinds:
        return "MultiDiscrete", {"nvec": space.nvec, "start": getattr(space, "start", None), "dtype": dtype}
    if "MultiBinary" in kinds:
        return "MultiBinary", {"n": space.n}
    if "Dict" in kinds:
        return "Dict", {"spaces": list(space.spaces.items())}
    if "Tuple" in kinds:
        return "Tuple", {"spaces": space.spaces}
    return type(space).__name__, {"dtype": dtype}


def _space(name: str, arguments: dict[str, Any]) -> Any:
    """A space that Prowl can't model keeps only its name and its dtype, by which it is refused or left out."""
    from gymnasium import spaces

    return (type(name, (spaces.Space,), {}) if list(arguments) == ["dtype"] else getattr(spaces, name))(**arguments)
