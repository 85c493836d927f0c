"""A simulator can run in a process of its own, under the Python that `world.python` names."""

import operator
import os
import secrets
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from prowl.config.schema import COMPILED, IN_MEMORY
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError
from prowl.worlds.loading.portable import names, serving, wire

_POLL_MS, _GRACE_S = 200, 5
# It loads the portable package by its path, so that nothing else of Prowl's is importable beside the simulator.
_START = """
import importlib.util, sys
assert sys.version_info >= (3, 8), "world.python must be Python 3.8 or later."
sys.path.remove("") if "" in sys.path else None
spec = importlib.util.spec_from_file_location("prowl_portable", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
from prowl_portable.serving import serve
sys.path.insert(0, sys.argv[2])
serve(int(sys.argv.pop()), int(sys.argv.pop()))
"""


class SimulatorError(Exception):
    """The simulator raised, crashed or hung in its own process. The message holds its traceback."""


class SimulatorProcess:
    """It holds one simulator. If the process dies, the next request starts another and builds the simulator again."""

    def __init__(self, python: str | None, folder: Path, timeout_s: float) -> None:
        """Without a `python` it runs this one, and can import whatever this process can."""
        self.python, self._folder, self._timeout_s = python, folder, timeout_s
        self._running: ExitStack | None = None

    def build(self, name: str, kwargs: Mapping[str, Any], factory: Callable[..., Any] | None) -> "StandIn":
        if not self.python and name in gymnasium.registry:  # It may have been registered in this process alone.
            factory = partial(gymnasium.make, gymnasium.spec(name))
        self._recipe = name, dict(kwargs), factory and CloudpickleWrapper(factory)
        self._start()
        return StandIn(self, wire.Address())

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a built-in or portable function in the simulator's process."""
        if not self._running:
            self._start()
        request = wire.encode((function, arguments), _address_of)
        try:
            reply = self._exchange(request)
        except BaseException:  # An answer may still come, and would be taken for that of the next request.
            self.stop()
            raise
        outcome, value = wire.decode(reply, lambda address: StandIn(self, address))
        if outcome == serving.VALUE:
            return value
        raise {serving.REFUSAL: names.Refusal, serving.NO_ATTRIBUTE: AttributeError}.get(outcome, SimulatorError)(value)

    @property
    def running(self) -> bool:
        return self._running is not None

    def stop(self) -> None:
        """Ends the process, and all that it started."""
        running, self._running = self._running, None
        if running:
            running.close()

    def _start(self) -> None:
        with ExitStack() as stack:
            self._stack_file = stack.enter_context(tempfile.TemporaryFile())
            self._connection, theirs = map(stack.enter_context, Pipe())
            descriptors = self._stack_file.fileno(), theirs.fileno()
            package = Path(serving.__file__).with_name("__init__.py")
            command = [
                self.python or sys.executable,
                "-u",
                "-c",
                _START,
                *map(str, (package, self._folder, *descriptors)),
            ]
            try:
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, pass_fds=descriptors, env=self._variables(), start_new_session=True
                )
            except OSError as error:
                raise ConfigError(f"world.python is {self.python}, which can't be run: {error.strerror}.") from None
            stack.callback(_end, self._process)
            theirs.close()
            self._answers = select.poll()
            self._answers.register(self._connection, select.POLLIN)
            self._running = stack.pop_all()
        try:
            self.run(serving.build, *self._recipe)
        except BaseException:
            self.stop()
            raise

    def _variables(self) -> dict[str, str]:
        """Returns this process's variables, with the other Python's programs first, and without Prowl's libraries."""
        mark = {serving.MARK: secrets.token_hex(8)}
        if not self.python:
            return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | mark
        variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "VIRTUAL_ENV")}
        entries = variables.get("PYTHONPATH", "").split(os.pathsep)
        own = (entry for entry in entries if entry and not Path(entry).is_relative_to(Path(sys.prefix, "lib")))
        programs = filter(None, (os.path.dirname(self.python), variables.get("PATH")))
        paths = {"PYTHONPATH": os.pathsep.join(own), "PATH": os.pathsep.join(programs)}
        return variables | paths | mark

    def _exchange(self, request: bytes) -> bytes:
        started = time.monotonic()
        with suppress(EOFError, ConnectionError):
            self._connection.send_bytes(request)
            while not self._answers.poll(_POLL_MS):
                if self._process.poll() is not None:  # A process that it started may still hold the socket.
                    raise EOFError
                if self._timeout_s and time.monotonic() - started > self._timeout_s:
                    self._process.send_signal(serving.SHOW_STACK)
                    slow = f"it hung, and gave no answer in {self._timeout_s:g} s. If it is only slow, raise"
                    raise SimulatorError(f"{slow} world.timeout_s{self._last_words()}")
            return self._connection.recv_bytes()
        stack, code = self._last_words(), self._process.returncode or 0
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        raise SimulatorError(f"its process {cause}{stack}")

    def _last_words(self) -> str:
        """Waits for the process to end, and returns the stack that it wrote, without Prowl's own frames."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._stack_file.seek(0)
        lines = self._stack_file.read().decode(errors="replace").splitlines()
        ours = (os.path.dirname(serving.__file__), '"<string>"')
        frames = [line for line in lines if line.startswith("  File") and not any(part in line for part in ours)]
        return "\n".join(["\nThe simulator's traceback:", *reversed(frames)]) if frames else ""


class StandIn:
    """It stands for an object in the simulator's process. Reading an attribute gives a copy of data, or a stand-in."""

    _prowl_process: SimulatorProcess
    _prowl_address: wire.Address

    def __init__(self, process: SimulatorProcess, address: wire.Address) -> None:
        vars(self).update(_prowl_process=process, _prowl_address=address)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = beside(getattr, self, name)
        if not isinstance(found, StandIn):
            return found
        root, path = self._prowl_address  # A path from the environment stays true after a reset or a crash.
        return StandIn(self._prowl_process, wire.Address(root, (*path, name)))

    def __setattr__(self, name: str, value: Any) -> None:
        beside(setattr, self, name, value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return beside(serving.call, self, arguments, keywords)

    def __getitem__(self, key: Any) -> Any:
        return beside(operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        return iter(beside(list, self))

    def __len__(self) -> int:
        return beside(len, self)

    def __bool__(self) -> bool:
        return beside(bool, self)

    def __dir__(self) -> list[str]:
        return beside(dir, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(beside(wire.as_array, self), dtype)

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return self


def simulator_process(config: WorldConfig, folder: Path) -> SimulatorProcess | None:
    """Returns a process for one simulator, not yet started, or None if that is to run in this process.

    Each variant gets one, because many simulators keep one engine for their whole process. Prowl's own don't.
    """
    is_prowls = config.name == "arena" or config.name.startswith(COMPILED)
    if config.python and (is_prowls or config.name.startswith(IN_MEMORY)):
        raise ConfigError(f"World {config.name!r} runs in Prowl's own Python, so world.python must be unset.")
    if config.python or (config.variants and not is_prowls):
        return SimulatorProcess(config.python, folder, config.timeout_s)
    return None


def interpreter(setting: str, folder: Path) -> str:
    """Returns the program that `world.python` names. It follows no link, as that would leave a virtual environment."""
    path = Path(os.path.abspath(folder / Path(setting).expanduser()))
    if path.is_dir():
        return str(path / "bin" / "python")
    return str(path) if os.sep in setting else setting


def beside(function: Callable[..., Any], target: Any, *arguments: Any) -> Any:
    """Calls a built-in or portable function on a simulator's object, in whichever process holds that."""
    if isinstance(target, StandIn):
        return target._prowl_process.run(function, target, *arguments)
    return function(target, *arguments)


def adapter_beside(target: Any, name: str) -> StandIn | None:
    """Returns the adapter `module:callable`, built in the simulator's process, if that is another and has Prowl."""
    if isinstance(target, StandIn) and not target._prowl_process.python and not name.startswith(IN_MEMORY):
        return StandIn(target._prowl_process, wire.Address(name))
    return None


def _address_of(value: Any) -> wire.Address | None:
    return value._prowl_address if isinstance(value, StandIn) else None


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Closing its standard input makes it kill itself and all that it started."""
    try:
        process.communicate(timeout=_GRACE_S)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
