"""A lambda or a notebook's class can't be imported again, so the settings call it `callable:NAME`.

That name means something only during the call of `prowl.train` that was given the callable.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from prowl.config.schema import IN_MEMORY
from prowl.errors import ConfigError, ReferenceFault

Callables = Mapping[str, Callable[..., Any]]
_OFFERED: ContextVar[Callables] = ContextVar("callables")
_ADVICE = "Define it at the top level of a module that can be imported."


@contextmanager
def offering(callables: Callables) -> Iterator[None]:
    """Inside the block, `find` gives these callables by their names."""
    before = _OFFERED.get({})
    _OFFERED.set(callables)
    try:
        yield
    finally:
        _OFFERED.set(before)


def find(name: str) -> Callable[..., Any]:
    """Returns the callable of this name, which must be on offer."""
    if name not in _OFFERED.get({}):
        raise ReferenceFault(
            f"{name} was given to prowl.train as a Python object that can't be imported, so only prowl.train can use "
            "it. Pass it there again. `prowl run` and the cycles of `prowl up` need one that is defined in a module."
        )
    return _OFFERED.get()[name]


def pickled(names: Iterable[str], *, shared_files: bool) -> bytes | None:
    """Packs the callables among these names for this machine's Ray workers. They are never stored."""
    if not (callables := {name: find(name) for name in names if name.startswith(IN_MEMORY)}):
        return None
    if not shared_files:
        raise ConfigError(f"{', '.join(callables)} can't be imported by the nodes of a Ray cluster. {_ADVICE}")
    from ray import cloudpickle

    try:
        return cloudpickle.dumps(callables)
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"{', '.join(callables)} can't be sent to world.workers: {error}. {_ADVICE}") from None
