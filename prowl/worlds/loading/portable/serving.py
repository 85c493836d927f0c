"""This is the simulator's own process. It builds the environment, and then runs the functions that Prowl sends."""

from __future__ import annotations

import faulthandler
import functools
import glob
import os
import signal
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from . import contact, names, wire

MARK = "PROWL_SIMULATOR"  # Every process that the simulator starts inherits this variable.
SHOW_STACK = signal.SIGUSR1
VALUE, REFUSAL, NO_ATTRIBUTE, ERROR = "value", "refusal", "no attribute", "error"
_roots: dict[int | str, Any] = {}  # Prowl holds the addresses of these. Those under an id last until the next reset.


def serve(socket: int, stack_file: int) -> None:
    """Answers requests until Prowl goes. After a crash or a hang, `stack_file` holds where that was."""
    if not os.fork():
        os.close(socket)
        _end_with_prowl()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(stack_file, all_threads=False)
    faulthandler.register(SHOW_STACK, stack_file, all_threads=False, chain=True)
    connection = Connection(socket)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))


def build(name: str, kwargs: dict[str, Any], wrapped_factory: Any) -> None:
    _roots[wire.ENVIRONMENT] = names.build(name, kwargs, wrapped_factory and wrapped_factory.fn)


def call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(*arguments, **keywords)


def _answer(request: bytes) -> bytes:
    function = None
    try:
        function, arguments = wire.decode(request, _find)
        if function is contact.reset:
            for root in [root for root in _roots if isinstance(root, int)]:
                del _roots[root]
        return wire.encode((VALUE, function(*arguments)), _keep)
    except names.Refusal as refusal:
        return wire.encode((REFUSAL, str(refusal)), _keep)
    except (Exception, SystemExit) as error:
        lines = "".join(traceback.format_list(contact.own_frames(error))).rstrip()
        text = contact.summary_of(error) + (f"\nThe simulator's traceback:\n{lines}" if lines else "")
        is_missing = function is getattr and isinstance(error, AttributeError)
        return wire.encode((NO_ATTRIBUTE if is_missing else ERROR, text), _keep)


def _keep(value: Any) -> wire.Address:
    _roots[id(value)] = value
    return wire.Address(id(value))


def _find(address: wire.Address) -> Any:
    if address.root not in _roots:
        if isinstance(address.root, int):
            raise LookupError("an object of the simulator was kept from before a reset. Read it from `env` each time")
        _roots[address.root] = names.find(address.root)()
    return functools.reduce(getattr, address.path, _roots[address.root])


def _end_with_prowl() -> None:
    """Waits for Prowl to close standard input, as it does however it ends. Then kills all that the simulator started.

    This is a process of its own, because a stuck native call can stop every thread of the simulator's.
    """
    try:
        os.read(0, 1)
        mark = f"{MARK}={os.environ[MARK]}".encode()
        for path in glob.glob("/proc/[0-9]*/environ"):  # These may have left the process group.
            with suppress(OSError), open(path, "rb") as file:
                pid = int(path.split("/")[2])
                if mark in file.read().split(b"\0") and os.getpgid(pid) != os.getpgrp():
                    os.kill(pid, signal.SIGKILL)
    finally:
        os.killpg(0, signal.SIGKILL)
