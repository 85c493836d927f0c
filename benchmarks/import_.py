"""This benchmark measures the time and memory of importing a large table, and a tenth of it."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import psutil
import pyarrow as pa
import typer

from benchmarks.common.machine import megabytes
from benchmarks.common.reports import emit_figures
from prowl.captures.exporting import table_writer
from prowl.cli.options import JsonOption, WorkspaceOption
from prowl.errors import ProwlError
from prowl.progress import to_stderr

_STATES, _ENTITIES, _CHUNK = 50, 4, 500_000
_SPEC = """episode: episode
step: step
entity: entity
properties:
  position: [x, y]
  velocity: [vx, vy]
actions:
  action: {values: [0, 1, 2, 3, 4]}
reward: reward
"""


def command(
    rows: Annotated[int, typer.Option(min=2000, max=10**8, help="Rows of the larger table.")] = 10_000_000,
    form: Annotated[Literal["csv", "parquet", "jsonl"], typer.Option("--format", help="The table's format.")] = "csv",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The time and memory of importing a shuffled table, beside those of a tenth of it."""
    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        emit_figures("import", measure(Path(folder), rows, form, to_stderr), as_json)


def measure(folder: Path, rows: int, suffix: str, tell: Callable[[str], None]) -> dict[str, float]:
    """Each is a whole `prowl captures import` into a new workspace, with the rows in random order."""
    (spec := folder / "spec.yaml").write_text(_SPEC)
    figures: dict[str, float] = {}
    for prefix, count in (("tenth_", rows // 10), ("", rows)):
        count = max(1, count // (_STATES * _ENTITIES)) * _STATES * _ENTITIES
        tell(f"Writing {count:,} rows")
        _write(file := folder / f"rows.{suffix}", count)
        tell("Importing them")
        seconds, peak, steps = _import(file, spec, folder / "workspace")
        assert steps == count // (_STATES * _ENTITIES) * (_STATES - 1)
        found = {"rows": count, "file_mb": file.stat().st_size / 2**20, "seconds": seconds, "peak_mb": peak}
        figures |= {prefix + name: value for name, value in found.items()}
        shutil.rmtree(folder / "workspace")
    return figures | {"time_ratio": figures["seconds"] / figures["tenth_seconds"]}


def _write(file: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    order, entities = random.permutation(rows), pa.array([f"robot_{entity}" for entity in range(_ENTITIES)])
    with table_writer(file) as write:
        for at in np.array_split(order, max(1, rows // _CHUNK)):
            step = at // _ENTITIES % _STATES
            columns = {"episode": at // (_ENTITIES * _STATES), "step": step, "entity": entities.take(at % _ENTITIES)}
            columns |= {name: random.standard_normal(len(at), np.float32) for name in ("x", "y", "vx", "vy")}
            taken = {"action": random.integers(5, size=len(at)), "reward": random.standard_normal(len(at), np.float32)}
            write(pa.table(columns | {name: pa.array(cost, mask=step == _STATES - 1) for name, cost in taken.items()}))


def _import(file: Path, spec: Path, workspace: Path) -> tuple[float, float, int]:
    command = [sys.executable, "-P", "-m", "prowl", "captures", "import", file, "--spec", spec, "--json"]
    started, peak = time.monotonic(), 0.0
    with subprocess.Popen([*map(str, command), "--workspace", workspace], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, megabytes(psutil.Process(process.pid)))
            time.sleep(0.1)
        if process.returncode:
            raise ProwlError("The import failed.")
        return time.monotonic() - started, peak, json.loads(process.communicate()[0])["steps"]
