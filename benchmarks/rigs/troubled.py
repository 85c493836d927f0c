"""Benchmarks use this wrapper to make any reference slow or faulty on demand."""

import os
import time
from pathlib import Path
from typing import Any

from pettingzoo.utils.wrappers import BaseParallelWrapper

from prowl.worlds.loading.environments import build_env

NAME = f"{__name__}:Troubled"
CONTROL_VARIABLE = "PROWL_TROUBLE"  # a folder
TALLY, FAULT = "tally", "fault"


class Troubled(BaseParallelWrapper):
    """Each step waits, and adds a byte to the control folder's `tally`.

    While there is a file `fault` there, it does what that says: raises, hangs or nan.
    """

    def __init__(self, world: str = "arena", wait_ms: float = 0, **kwargs: Any) -> None:
        super().__init__(build_env(world, kwargs, Path.cwd()))
        self._wait_s = wait_ms / 1000
        self._control = Path(folder) if (folder := os.environ.get(CONTROL_VARIABLE)) else None

    def step(self, actions: dict[Any, Any]) -> tuple[Any, ...]:
        fault = None
        if self._control:
            with (self._control / TALLY).open("ab") as tally:
                tally.write(b".")
            fault = (self._control / FAULT).exists() and (self._control / FAULT).read_text()
        if fault == "raises":
            raise RuntimeError("the engine stalled")
        time.sleep(10**6 if fault == "hangs" else self._wait_s)
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, float("nan")) if fault == "nan" else rewards, *rest
