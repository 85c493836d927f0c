"""A compiled program runs only in Monty, an interpreter with no files, network or environment."""

import sys
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any

from pydantic_monty import Monty, MontyCrashedError, MontyError, MontyRuntimeError, MontySession, MontySyntaxError

MAX_SOURCE = 65_536  # characters
SECONDS, MEGABYTES = 1.0, 64  # for each call
MODULE = "the module"
_CALLS = 2000  # in a session, which keeps a little of each
_MOST_WAIT_S = 30


class ProgramFault(Exception):
    """A program raised an error, passed a limit or broke the interface."""

    def __init__(self, function: str, message: str, check: str = "runs") -> None:
        super().__init__(f"{function}: {message}")
        self.function, self.message, self.check = function, message[:1000], check


class Sandbox:
    """A sandbox has no mount, host function or OS handler. Its clock stands still, and `random` follows the seed."""

    def __init__(self, source: str) -> None:
        self._source, self._stack, self._in_session = source, ExitStack(), ExitStack()
        clock: Any = "cpu" if sys.platform == "linux" else "wall"  # so that a busy machine fails no program
        self._pool = self._stack.enter_context(
            Monty(max_processes=1, request_timeout=_MOST_WAIT_S, execution_clock=clock)
        )
        self._session: MontySession | None = None
        self._calls = 0

    def call(self, function: str, *arguments: Any, seed: int = 0) -> Any:
        """Calls one of the program's functions. The arguments and the result are copies."""
        code = f"_prowl_random.seed(_prowl_seed)\n{function}(*_prowl_arguments)"
        return self.evaluate(function, code, _prowl_seed=seed, _prowl_arguments=arguments)

    def evaluate(self, blamed: str, code: str, **inputs: Any) -> Any:
        if self._calls >= _CALLS:
            self.restart()
        self._calls += 1
        return self._feed(self._session or self._load(), blamed, code, inputs)

    def restart(self) -> None:
        """The next call finds the program freshly loaded."""
        self._session, self._calls = None, 0
        with suppress(MontyError):
            self._in_session.close()

    def close(self) -> None:
        self.restart()
        self._stack.close()

    def _load(self) -> MontySession:
        if len(self._source) > MAX_SOURCE:
            raise ProgramFault(MODULE, f"It is over the limit of {MAX_SOURCE:,} characters.")
        session = self._in_session.enter_context(
            self._pool.checkout(
                script_name="world.py",
                limits={"max_feed_duration_secs": SECONDS, "max_memory": MEGABYTES * 2**20, "max_recursion_depth": 200},
                os_policy={"datetime": datetime(2000, 1, 1), "sleep": "zero", "random_start": {"seed": 0}},
            )
        )
        self._feed(session, MODULE, f"{self._source}\nimport random as _prowl_random\n", {})
        self._session = session
        return session

    def _feed(self, session: MontySession, blamed: str, code: str, inputs: dict[str, Any]) -> Any:
        try:
            return session.feed_run(code, inputs=inputs, print_callback=lambda stream, text: None)
        except (MontyError, ValueError, RecursionError) as error:
            self.restart()  # after a limit, nothing in the session can be trusted
            raise ProgramFault(blamed, self._explained(error)) from None

    def _explained(self, error: Exception) -> str:
        inner = error.exception() if isinstance(error, MontyError) else error
        if isinstance(inner, TimeoutError) or (isinstance(error, MontyCrashedError) and error.timed_out):
            return f"It was stopped at the time limit of {SECONDS:g} s. A loop may never end."
        if isinstance(inner, MemoryError):
            return f"It was stopped at the memory limit of {MEGABYTES} MB."
        frames = error.traceback() if isinstance(error, MontyRuntimeError | MontySyntaxError) else []
        own = [frame for frame in frames if frame.source_line and "_prowl_" not in frame.source_line]
        place = f" in line {own[-1].line}: {(own[-1].source_line or '').strip()}" if own else ""
        denied = (
            isinstance(inner, OSError | ImportError)
            or "not implemented" in str(inner)
            or "not supported in" in str(inner)
        )
        advice = " The sandbox has no files, network or environment, and few modules." * denied
        return f"{type(inner).__name__}: {str(inner)[:200]}{place[:200]}.{advice}"
