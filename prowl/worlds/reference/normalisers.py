"""A running normaliser gives a state other numbers as time goes by, and others again in the next process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prowl.errors import ReferenceFault
from prowl.worlds.loading.environments import as_built
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable import contact

_RESETS = 8
_ADVICE = (
    "Episodes from different times would be in different units, and agents would fail in a new process. "
    "Remove it, or freeze its statistics. Prowl scales observations and rewards itself."
)


def refuse_wrapper(name: str, env: Any) -> None:
    if wrapper := beside(contact.running_normaliser, as_built(env)):
        raise ReferenceFault(f"World {name!r} is wrapped in {wrapper}, which keeps running statistics. {_ADVICE}")


def refuse_drift(name: str, first: np.ndarray, reset_again: Callable[[], np.ndarray]) -> None:
    """Resets one seed again and again. Chance scatters its first state, while running statistics make it settle."""
    if np.array_equal(first, second := reset_again()):
        return
    states = np.array([second, *(reset_again() for _ in range(_RESETS))], np.float64)
    changes = np.diff(states, axis=0)
    one_way = (changes > 0).all(0) | (changes < 0).all(0)
    if (one_way & (np.abs(changes[1:]) < 0.999 * np.abs(changes[:-1])).all(0)).any():
        raise ReferenceFault(
            f"The first state that world {name!r} gives for one seed drifts with every reset, as it does behind a "
            f"running normaliser. {_ADVICE}"
        )
