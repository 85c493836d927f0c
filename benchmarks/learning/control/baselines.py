"""Stable-Baselines3 on the same reference, real steps and test seeds."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from torch import nn

from benchmarks.learning.control import curves
from benchmarks.learning.control.curves import Point
from benchmarks.learning.control.tasks import SAC, Task
from prowl.errors import ProwlError
from prowl.stages.runtime import Runtime
from prowl.workspace import budget
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import Frame
from world_model.data.spec import AgentId

_WIDTH = 256


class _FlatReference(gymnasium.Env[np.ndarray, Any]):
    """A reference of one agent, with its state as a flat observation."""

    def __init__(self, runtime: Runtime) -> None:
        self._reference, spec = runtime.reference, runtime.reference.spec
        self._agent = spec.participants[0].name
        self._seeds = (runtime.seed(0, "baseline", index) for index in itertools.count())
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(spec.columns),))
        self.action_space = spec.roles[0].actions.to_gymnasium()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return self._reference.reset(next(self._seeds)).values[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcome = self._reference.step({self._agent: action}, lambda: None)
        ended, cut = bool(outcome.terminated[0]), bool(outcome.truncated[0])
        return outcome.frame.values[0], float(outcome.rewards[0]), ended, cut, {}


class _Player:
    def __init__(self, learner: Any) -> None:
        self._learner = learner

    def begin(self, seed: int) -> None:
        pass

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        return dict.fromkeys(frame.observations, self._learner.predict(frame.values[0], deterministic=True)[0][()])


def curve(runtime: Runtime, task: Task, method: str, seed: int) -> list[Point]:
    """Its CPU time is that of its own process while it trains, so none of Prowl's servers is charged to it."""
    learner, steps = _learner(method, _FlatReference(runtime), seed), budget.total(runtime.config)
    points, seconds = [], 0.0

    def report(*state: Any) -> bool:
        runtime.progress(f"{method.upper()}: real steps", learner.num_timesteps, steps)
        return True

    for point in range(1, curves.POINTS + 1):
        started = time.process_time()
        learner.learn(steps * point // curves.POINTS - learner.num_timesteps, report, reset_num_timesteps=False)
        seconds += time.process_time() - started
        seeds = (runtime.seed(0, "control", index) for index in range(curves.episodes_at(task, point)))
        limit = runtime.reference.spec.max_steps
        played = [record(runtime.reference, _Player(learner), own, limit, lambda: None) for own in seeds]
        points.append(Point.of((task, method, seed), learner.num_timesteps, seconds, played))
        learner.set_env(learner.get_env())  # the tests have ended the episode that it was playing
    return points


def _learner(method: str, env: _FlatReference, seed: int) -> Any:
    """SAC gets LayerNorm, with which it beats its published figures. PPO gets the low discount that suits highway."""
    try:
        import stable_baselines3
    except ImportError:
        raise ProwlError("The baselines need Stable-Baselines3: pip install '.[control]'") from None
    shared: dict[str, Any] = {"policy": "MlpPolicy", "env": env, "seed": seed, "device": "cpu"}
    network: dict[str, Any] = {"net_arch": [_WIDTH, _WIDTH]}
    if method == SAC:
        network["activation_fn"] = lambda: nn.Sequential(nn.LayerNorm(_WIDTH), nn.ReLU())
        return stable_baselines3.SAC(
            **shared, policy_kwargs=network, learning_rate=1e-3, learning_starts=2000, tau=0.01
        )
    return stable_baselines3.PPO(
        **shared, policy_kwargs=network, learning_rate=5e-4, n_steps=250, batch_size=50, gamma=0.8
    )
