"""This module forecasts how long a run's learning will take here, by timing a little of it on an untrained model."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from agents.imagination import Imagination
from agents.settings import PPO, VALUE_GRADIENTS
from agents.team import Team, TeamSettings
from agents.unroll import ChoiceUnroller, Objective, Unroller, can_differentiate
from infra.allocator import keep_freed_memory
from prowl.config.schema import Config
from prowl.config.training_length import training_length
from prowl.progress import Progress
from prowl.workspace import budget
from prowl.worlds.failures import is_cut
from world_model.calibration import calibrate
from world_model.checkpoint import new_model
from world_model.episode import Episode
from world_model.loss import MultiStepLoss
from world_model.spec import WorldSpec
from world_model.state import State
from world_model.timeline import Timeline

# What whole stages take, over the parts that are timed here. They were fitted to runs on spread and a compiled world.
_OPTIMIZER, _PPO = 1.2, 2.6
_VALUE_GRADIENTS = 2.0  # this one is an estimate: the critic and the optimizer take about as long as the unroll
_START_S, _CYCLE_S = 20, 3
_MOST_ENTITIES, _HORIZON = 2048, 4  # in a timed pass


def episode_steps(episodes: Sequence[Episode], cut_at: int, most: int) -> int:
    """Estimates the length of a trained team's episode from those seen, which were cut off at `cut_at` steps.

    Trained agents tend to last longer than random ones, so it is at least the longest that was seen.
    """
    ended = sum(len(episode) < cut_at and not is_cut(episode) for episode in episodes)
    if not ended:
        return most
    return min(most, max(*map(len, episodes), math.ceil(sum(map(len, episodes)) / ended)))


def seconds(
    config: Config, spec: WorldSpec, episodes: Sequence[Episode], done: int, progress: Progress
) -> dict[str, float]:
    """Returns the seconds for each kind of work, on this machine's processor, for the cycles after the first `done`."""
    keep_freed_memory()
    progress("Timing the networks", 0, 1)
    timeline, model, team = (
        Timeline(spec, episodes),
        new_model(spec, config.model, 0),
        Team(spec, TeamSettings(config.agents.width, 1.0)),
    )
    calibrate(model, timeline.windows(timeline.transitions, 1))
    generator, entities, seats = torch.Generator().manual_seed(0), len(spec.entities), len(spec.participants)

    def rows(count: int) -> torch.Tensor:
        return timeline.transitions[torch.arange(count) % len(timeline.transitions)]

    def imagined_step(worlds: int) -> float:
        starts = timeline.states(rows(timed := min(worlds, math.ceil(_MOST_ENTITIES / entities))))
        return (
            _time(lambda: Imagination(model).play(team.networks, starts, _HORIZON, generator))
            / _HORIZON
            * worlds
            / timed
        )

    batch = min(config.finetune.batch_size, _MOST_ENTITIES)
    windows = timeline.windows(rows(math.ceil(batch / entities)), 1)
    gradient_step = _time(lambda: MultiStepLoss(model)(windows).backward()) * config.finetune.batch_size / batch
    agent_step = imagined_step(config.agents.worlds(seats)) / config.agents.seats
    if config.agents.learner != PPO and can_differentiate(model, episodes):
        starts = timeline.states(rows(config.agents.worlds(seats)))
        learning_step = _VALUE_GRADIENTS * _unroll_seconds(config, model, starts) / config.agents.seats
    else:
        learning_step = _PPO * agent_step

    work, left = training_length(config, spec), max(0, config.cycles - done)
    base = left > 0 and not done
    base_models = base * (1 + bool(config.dense and spec.history))  # a dense one is tried with and without the past
    mined = budget.allowances(config, 1, int(budget.total(config) * config.budget.captures_share))["mining"] * left
    adversary = config.adversary.steps * bool(config.adversary.share) * left
    return {
        "start": _START_S + _CYCLE_S * left,
        "world_model": _OPTIMIZER
        * gradient_step
        * (work.base_gradient_steps * base_models + work.gradient_steps * left),
        "agents": learning_step * (work.base_agent_steps * base + work.agent_steps * left),
        "mining": _PPO * agent_step * adversary
        + mined * imagined_step(8) * bool(config.mining.lookahead or not config.dense),
    }


def _unroll_seconds(config: Config, model: Any, starts: State) -> float:
    """Returns the time of one imagined step of these worlds, with its gradient."""
    team = Team(model.spec, TeamSettings(config.agents.width, 1.0, VALUE_GRADIENTS))
    objective = Objective(0.99, config.agents.gae_lambda, 0.0, lambda values: values.sum((-1, -2)))
    unroller = ChoiceUnroller if model.spec.roles[0].actions.choices else Unroller
    unroll, generator = unroller(model, config.agents.noise, objective), torch.Generator().manual_seed(0)
    return _time(lambda: unroll(team.networks, starts, _HORIZON, generator).return_TB.sum().backward()) / _HORIZON


def _time(work: Callable[[], object]) -> float:
    """Returns the median of three timings, after one to warm up."""
    taken = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return sorted(taken[1:])[1]
