"""Waiting for a server to come back."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from infra.errors import Unavailable

T = TypeVar("T")
_PAUSE_S, _QUIET_S = 0.25, 2.0


@dataclass
class Patience:
    """Once it has run out it waits no more until something succeeds, so that cleaning up doesn't wait again."""

    seconds: float = 0.0
    tell: Callable[[str], None] = lambda message: None
    _spent: bool = False

    def __call__(self, attempt: Callable[[], T]) -> T:
        began, told = None, False
        while True:
            try:
                result = attempt()
            except Unavailable as error:
                began = began or time.monotonic()
                waited = time.monotonic() - began
                if self._spent or waited >= self.seconds:
                    self._spent = True
                    error.add_note("Run again when it is back.")
                    raise
                if waited > _QUIET_S and not told:
                    told = True
                    self.tell(f"{error} Waiting up to {self.seconds:g} s.")
                time.sleep(_PAUSE_S)
            else:
                self._spent = False
                return result
