"""This benchmark trains Stable-Baselines3's PPO in the learned world alone, and scores it in the reference."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.common.reports import emit_figures
from benchmarks.common.workspaces import trained
from prowl.cli.bench import or_example
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.errors import ProwlError
from prowl.extras import require_extra
from prowl.stages.common import champion
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger
from prowl.workspace.models import WORLD_MODEL
from prowl.worlds.playing.players import Player, RandomPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import Frame
from world_model.data.spec import AgentId, WorldSpec
from world_model.envs.batch import WorldBatch
from world_model.envs.gymnasium_envs import LearnedVectorEnv
from world_model.threads import one_thread

ENVS, _ROLLOUT, _MINIBATCH, GAMMA = 256, 8, 256, 0.9
HIGHWAY = ["world.name=highway-fast-v0", "budget.real_steps=5000"]


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    steps: Annotated[int, typer.Option(min=1, help="Imagined steps that PPO trains for.")] = 200_000,
    episodes: Annotated[int, typer.Option(min=2, help="Real test episodes.")] = 30,
    gamma: Annotated[float, typer.Option(min=0, max=1, help="PPO's discount.")] = GAMMA,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stable-Baselines3's PPO, trained in the learned world alone. With no workspace, it trains on highway."""
    path, overrides = or_example(workspace, "transfer", overrides, HIGHWAY)
    with trained(path, preset, overrides, check=require_fit) as runtime:
        figures = measure(runtime, steps, episodes, gamma)
    emit_figures("transfer", figures, as_json)


def require_fit(spec: WorldSpec) -> None:
    require_extra("sb3", "The transfer benchmark", "stable_baselines3")
    if len(spec.participants) != 1 or spec.roles[0].observations.parts or spec.roles[0].actions.parts:
        raise ProwlError(
            "The transfer benchmark needs a world of one agent, whose spaces are neither dicts nor tuples."
        )


def ppo(envs: Any, seed: int, gamma: float = GAMMA) -> Any:
    from stable_baselines3 import PPO

    return PPO("MlpPolicy", envs, n_steps=_ROLLOUT, batch_size=_MINIBATCH, gamma=gamma, seed=seed, device="cpu")


def measure(runtime: Runtime, steps: int, episodes: int, gamma: float) -> dict[str, float]:
    """PPO trains in what `load_sb3_env` gives. Apart from its batch sizes and `gamma`, it has its own defaults."""
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecMonitor

    from world_model.envs.sb3_env import LearnedVecEnv

    def report(*state: Any) -> bool:
        runtime.progress("PPO: imagined steps", min(learner.num_timesteps, steps), steps)
        return True

    batch = WorldBatch(runtime.world(champion(runtime, WORLD_MODEL)), ENVS, compiled=True)
    envs, seed = VecMonitor(LearnedVecEnv(LearnedVectorEnv(batch))), runtime.config.seed
    learner = ppo(envs, seed, gamma)
    with one_thread():
        started = time.process_time()
        learner.learn(steps, report)
        figures = {"imagined_steps": learner.num_timesteps, "cpu_seconds": time.process_time() - started}
        figures["imagined_return"] = evaluate_policy(learner, envs, ENVS)[0]
    figures["real_steps"] = ledger.spent(runtime.workspace)
    for prefix, player in (("", _Trained(learner)), ("random_", RandomPlayer(runtime.spec))):
        figures |= {prefix + name: value for name, value in _score(runtime, player, episodes).items()}
    return {name: float(value) for name, value in figures.items()}


class _Trained:
    def __init__(self, learner: Any) -> None:
        self._learner = learner

    def begin(self, seed: int) -> None:
        """The policy has no memory to clear."""

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        predict = self._learner.predict
        return {name: predict(seen, deterministic=True)[0][()] for name, seen in frame.observations.items()}


def _score(runtime: Runtime, player: Player, count: int) -> dict[str, float]:
    """Plays test episodes in this process, because the learner can't be sent to a worker."""
    played = []
    with ledger.metered(runtime.workspace, cycles.BASE, ledger.TEST, None) as meter:
        for index in range(count):
            runtime.progress("Test episodes", index, count)
            seed = runtime.seed(cycles.BASE, "control", index)  # These are the seeds of `python -m benchmarks control`.
            played.append(record(runtime.reference, player, seed, runtime.spec.max_steps, meter.count))
    returns = [episode.mean_return() for episode in played]
    return {
        "mean_return": float(np.mean(returns)),
        "standard_error": float(np.std(returns, ddof=1) / count**0.5),
        "terminated": float(np.mean([episode.terminated.any() for episode in played])),
    }
