"""These are `prowl bench offline` and `prowl bench import`. Each makes its own scratch workspaces."""

import tempfile
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from prowl.bench.cli.common import emit_figures
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.progress import after_a_while, to_stderr


def offline(
    overrides: Overrides = None,
    preset: PresetOption = None,
    steps: Annotated[int, typer.Option(min=100, max=10**7, help="Real steps to record.")] = 50_000,
    episodes: Annotated[int, typer.Option(min=2, help="Test episodes.")] = 200,
    world: Annotated[
        str, typer.Option(help="Where they are recorded, and the agents tested.")
    ] = "mpe2.simple_spread_v4",
    policy: Annotated[str, typer.Option(help="Who records, with noise.")] = "prowl.bench.offline:spread_policy",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on a CSV file of mixed-skill play alone, and test the agents in the simulator."""
    from prowl.bench.offline import make_recordings, measure
    from prowl.captures import importing
    from prowl.captures.spec import read_spec, spec_path
    from prowl.cli import launch
    from prowl.config.reading import read_overrides

    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        file, path, progress = Path(folder, "recordings.csv"), Path(folder, "workspace"), after_a_while()
        chosen = importing.choose(path, preset, read_overrides(overrides or []))
        figures, started = make_recordings(world, policy, steps, file, progress), time.monotonic()
        with importing.table_source(file, read_spec(spec_path(file)), progress) as source:
            importing.import_captures(path, chosen, source, progress, to_stderr)
        with launch.watched_runtime(path, chosen) as (runtime, terminal):
            launch.run_cycles(runtime, terminal)
            figures |= {"seconds": time.monotonic() - started} | measure(runtime, world, policy, episodes)
    emit_figures("offline", figures | {"gain": figures["return"] - figures["recorded_return"]}, as_json)


def import_rows(
    rows: Annotated[int, typer.Option(min=2000, max=10**8, help="Rows of the larger table.")] = 10_000_000,
    form: Annotated[Literal["csv", "parquet", "jsonl"], typer.Option("--format", help="The table's format.")] = "csv",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The time and memory of importing a shuffled table, beside those of a tenth of it."""
    from prowl.bench.importing import measure

    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        emit_figures("import", measure(Path(folder), rows, form, to_stderr), as_json)
