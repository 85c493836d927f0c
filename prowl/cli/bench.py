"""`prowl bench`"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption, group

app = group("Measure Prowl on this machine.")


@app.command()
def selfplay(
    overrides: Overrides = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long each side is timed.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Joint steps a second of self-play in a learned tag, against stock RLlib PPO on tag itself."""
    from prowl.cli import launch

    # Speed depends on the model's size and not on its training, which is kept short.
    fixed = ["world.name=mpe2.simple_tag_v4", "store.url=folder", "budget.per_cycle=1000", "finetune.base_steps=200"]
    with (
        _scratch() as path,
        launch.watched_runtime(path, launch.choices(path, None, None, fixed + (overrides or []))) as (runtime, _),
    ):
        from prowl.bench.selfplay import measure

        figures = measure(runtime, seconds)
    _emit("selfplay", figures, as_json)


@app.command()
def learning(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=2, help="Test episodes for each figure.")] = 200,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Finish the workspace's run, then score its champions on new test episodes, beside baselines."""
    from prowl.cli import launch
    from prowl.paths import workspace_path

    path = workspace_path(workspace)
    with launch.watched_runtime(path, launch.choices(path, preset, None, overrides)) as (runtime, terminal):
        from prowl.bench.learning import measure

        launch.run_cycles(runtime, terminal)
        figures = measure(runtime, episodes)
    _emit("learning", figures, as_json)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        yield Path(folder)


def _emit(name: str, figures: dict[str, Any], as_json: bool) -> None:
    from prowl.bench.machine import describe
    from prowl.cli.output import emit, table

    show: Callable[[Any, Any], None] = lambda console, _: console.print(table(("figure", "value"), figures.items()))  # noqa: E731
    emit({"name": name, "figures": figures, "machine": describe()}, as_json, show)
