"""This benchmark alternates Stable-Baselines3's training in the learned world with repairs of that world."""

from pathlib import Path
from typing import Annotated, Any

import typer

import prowl
from benchmarks.common.reports import emit_figures
from benchmarks.common.workspaces import trained
from benchmarks.transfer import ENVS, HIGHWAY, ppo, require_fit
from prowl.cli import launch
from prowl.cli.bench import or_example
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.operations.evaluating import evaluate
from prowl.operations.status import status
from prowl.workspace import open_workspace
from world_model.threads import one_thread


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    repairs: Annotated[int, typer.Option(min=1, help="Repairs. PPO trains before each, and after the last.")] = 4,
    real_steps: Annotated[int, typer.Option(min=1, help="Real steps for each repair.")] = 500,
    steps: Annotated[int, typer.Option(min=1, help="Imagined steps of each of PPO's trainings.")] = 100_000,
    episodes: Annotated[int, typer.Option(min=2, help="Real test episodes, before and after.")] = 30,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """PPO's real and imagined return, before and after repairs. With no workspace, it trains on highway."""
    path, overrides = or_example(workspace, "repair", overrides, HIGHWAY)
    with trained(path, preset, overrides, check=require_fit) as runtime:
        path, seed = runtime.workspace.path, runtime.config.seed
    emit_figures("repair", measure(path, seed, repairs, real_steps, steps, episodes), as_json)


def measure(path: Path, seed: int, repairs: int, real_steps: int, steps: int, episodes: int) -> dict[str, float]:
    """This is the loop of docs/trust.md. The test episodes steer nothing."""
    envs, promoted = prowl.load_sb3_env(workspace=path, num_envs=ENVS), 0
    model = ppo(envs, seed)
    with one_thread():
        model.learn(steps)
        figures = {f"{name}_before": value for name, value in _score(path, model, episodes).items()}
        for _ in range(repairs):
            promoted += prowl.Run(path).repair(model, real_steps)["outcome"] == "promoted"
            model.set_env(prowl.load_sb3_env(workspace=path, num_envs=ENVS))
            model.learn(steps, reset_num_timesteps=False)
        figures |= _score(path, model, episodes)
    with open_workspace(path) as opened:
        return figures | {"repairs_promoted": promoted, "real_steps": status(opened)["real_steps"]["budgeted"]}


def _score(path: Path, model: Any, episodes: int) -> dict[str, float]:
    model.save(file := path / "ppo.zip")
    with launch.watched_tests(path) as runtime:
        scores = evaluate(runtime, str(file), episodes)
    names = {"mean_return": "return", "standard_error": "standard_error", "imagined_return": "imagined_return"}
    return {name: next(iter(scores[key].values())) for name, key in names.items()}
