"""Requests to a server are tried again until it comes back, or until their time runs out."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from infra.errors import Unavailable

T = TypeVar("T")
_LOG = logging.getLogger(__name__)
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _QUIET_S = 0.1, 4.0, 2.0
_JITTER = random.SystemRandom()  # A user's simulator may depend on the state of the global generator.


@dataclass
class RetryPolicy:
    """Repeats a call that raises `Unavailable` for up to `seconds`, and doubles the pause each time.

    Once the time has run out, it waits no more until some call succeeds, so that cleaning up doesn't wait again.
    """

    seconds: float = 0.0
    tell: Callable[[str], None] = _LOG.info
    _spent: bool = False

    def __call__(self, attempt: Callable[[], T]) -> T:
        began, told, pause = None, False, _FIRST_PAUSE_S
        while True:
            try:
                result = attempt()
            except Unavailable as error:
                began = began or time.monotonic()
                waited, limit = time.monotonic() - began, max(self.seconds, error.least_wait_s)
                if self._spent or waited >= limit:
                    self._spent = True
                    error.add_note("Run again when it is back.")
                    raise
                if waited > _QUIET_S and not told:
                    told = True
                    self.tell(f"{error} Waiting up to {limit:g} s.")
                time.sleep(min(pause * _JITTER.uniform(0.75, 1), limit - waited))
                pause = min(2 * pause, _LONGEST_PAUSE_S)
            else:
                self._spent = False
                return result
