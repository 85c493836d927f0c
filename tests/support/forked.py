"""Runs a program in a fork of a process that has already imported the libraries, which spares it seconds.

The program has a process, an environment, a folder and an output of its own. It can't show what a fresh interpreter
imports, and it sees no GPU, so tests of those use `subprocess`.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["benchmarks.rigs.preloaded"])


def run(command, cwd, env=None):
    """`command` is a script and its arguments, or `-m`, a module and its arguments, as Python takes them."""
    command = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _FORKS.Process(target=_main, args=(command, cwd, dict(env or os.environ), outputs))
        process.start()
        try:
            process.join()
        except BaseException:
            process.kill()
            raise
        return subprocess.CompletedProcess(command, process.exitcode, *(file.read_text() for file in outputs))


def _main(command, cwd, env, outputs):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    for descriptor, path in enumerate(outputs, 1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    try:
        if command[0] == "-m":
            sys.argv = command[1:]
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = command
            runpy.run_path(command[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A fork would leave without them.
