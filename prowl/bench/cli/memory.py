"""`prowl bench memory`"""

from typing import Annotated

import typer

from prowl.bench.cli.common import emit_figures, scratch
from prowl.cli.options import JsonOption, Overrides, PresetOption

_CUE = ["world.name=prowl.bench.cue:Cue", "store.url=folder", "budget.real_steps=3000", "cycles=2"]


def memory(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for the model, and for the agents.")] = 200,
    as_json: JsonOption = False,
) -> None:
    """Whether the model and the agents use a cue from 10 steps before. It uses a scratch workspace."""
    with scratch(preset, [*_CUE, *(overrides or [])]) as (runtime, _):
        from prowl.bench.memory import measure
        from prowl.stages import sequence

        sequence.run_all(runtime)
        figures = measure(runtime, episodes)
    emit_figures("memory", figures, as_json)
