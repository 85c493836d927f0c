"""Finds the benchmarks, and runs the one that is named.

A benchmark is a file of this folder that defines a Typer function called `command`. It is named after the file, or
after its folder if the file is `command.py`.
"""

import importlib
import os
import sys
from pathlib import Path

from infra.allocator import keep_freed_memory
from prowl.cli import bench
from prowl.cli.options import group
from prowl.errors import EXPECTED, exit_code
from prowl.imports import ROOT


def modules() -> dict[str, str]:
    """Returns the module of each benchmark, by the benchmark's name. It imports none of them."""
    found = {}
    for file in sorted(Path(__file__).resolve().parent.rglob("*.py")):
        if "\ndef command(" in file.read_text("utf-8"):
            name = file.parent.name if file.stem == "command" else file.stem.removesuffix("_")
            found[name] = ".".join(file.relative_to(ROOT).with_suffix("").parts)
    return found


def main() -> None:
    keep_freed_memory()  # as the `prowl` command does
    # The processes that a benchmark starts import its worlds, whichever folder they run in.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    app = group("Reproduce Prowl's figures. Those that score a model first finish the workspace's run, or start one.")
    app.callback()(lambda: None)  # Typer would take a lone command for the whole program.
    app.command()(bench.speed)
    known = modules()
    asked = known.keys() & sys.argv[1:2]
    for name in asked or known:
        app.command(name)(importlib.import_module(known[name]).command)
    try:
        app(prog_name="python -m benchmarks")
    except EXPECTED as error:
        print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(exit_code(error))


if __name__ == "__main__":
    main()
