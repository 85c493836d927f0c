"""This module forecasts how long a run's learning will take here, by timing a little of it on an untrained model."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from agents.imagination import Imagination
from agents.learners.unroll import ChoiceUnroller, Objective, Unroller, can_differentiate
from agents.settings import PPO, VALUE_GRADIENTS
from agents.team import Team, TeamSettings
from prowl.config.schema import Config
from prowl.progress import Progress
from prowl.workspace import budget
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibrate
from world_model.networks.loss import MultiStepLoss
from world_model.simulation.checkpoint import new_model, spec_for
from world_model.training.optimizer import Soap

# What whole stages take, over the parts that are timed here. They were fitted to runs on spread and highway-env.
_PPO, _VALUE_GRADIENTS = 2.6, 2.0
_ENGINE_S = 0.003  # DeepSpeed adds this to a gradient step.
_OPTIMIZER_STEPS = 20  # These are timed together, since SOAP refreshes its bases once in so many.
_ADVERSARY_CYCLES = 0.8  # the share of cycles in which the adversary is needed
_START_S, _CYCLE_S = 20, 3
_MOST_ENTITIES, _HORIZON = 2048, 4  # in a timed pass


def episode_steps(episodes: Sequence[Episode], ended: Sequence[Episode], most: int) -> int:
    """Estimates the length of a trained team's episode from those seen. Those in `ended` came to their own end.

    Trained agents tend to last longer than random ones, so it is at least the longest that was seen.
    """
    if not ended:
        return most
    longest = max(map(len, episodes))
    if any(len(episode) == longest and episode.truncated[-1].any() for episode in ended):
        return longest  # This is the simulator's own time limit.
    return min(most, max(longest, math.ceil(sum(map(len, episodes)) / len(ended))))


def test_steps(config: Config, length: int) -> int:
    """Returns the real steps that the closing test episodes will take, if each lasts `length`."""
    players, count = 1 + bool(config.policies.baseline), config.test.episodes
    if count is None:
        count = min(max(int(budget.TEST_SHARE * budget.total(config) / (players * length)), 1), budget.MOST_TESTS)
    return players * count * length


def seconds(
    config: Config, spec: WorldSpec, episodes: Sequence[Episode], done: int, progress: Progress
) -> dict[str, float]:
    """Returns the seconds for each kind of work, on this machine's processor, for the cycles after the first `done`."""
    progress("Timing the networks", 0, 1)
    timeline, model, team = (
        Timeline(spec_for(spec, config.model), episodes),
        new_model(spec, config.model, 0),
        Team(spec, TeamSettings(config.agents.width, 1.0)),
    )
    calibrate(model, timeline)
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
    windows = timeline.windows(rows(math.ceil(batch / model.rows_per_state)), 1)
    gradient_step = _time(lambda: MultiStepLoss(model)(windows).backward()) * config.finetune.batch_size / batch
    gradient_step += _optimizer_seconds(model) + _ENGINE_S
    agent_step = imagined_step(config.agents.worlds(seats)) / config.agents.seats
    if config.agents.learner != PPO and can_differentiate(model, episodes):
        starts = timeline.states(rows(config.agents.seats))
        learning_step = _VALUE_GRADIENTS * _unroll_seconds(config, model, starts) / config.agents.seats
    else:
        learning_step = _PPO * agent_step

    left = max(0, config.cycles - done)
    base = left > 0 and not done
    base_models = base * (1 + bool(config.family.doubts_the_past and spec.history))  # with and without the past
    adversary = config.adversary.steps * bool(config.adversary.share) * _ADVERSARY_CYCLES * left
    return {
        "start": _START_S + _CYCLE_S * left,
        "world_model": gradient_step * (config.finetune.base_steps * base_models + config.finetune.steps * left),
        "agents": learning_step * (config.agents.base_steps * base + config.agents.steps * left),
        "mining": learning_step * adversary
        + config.budget.per_cycle / 2 * left * imagined_step(8) * bool(config.mining.futures(bool(spec.position))),
    }


def _optimizer_seconds(model: torch.nn.Module) -> float:
    """Returns the mean time of an optimizer's step on the model's gradients. The weights stay as they are."""
    optimizer = Soap(model.parameters(), lr=0.0)
    optimizer.step()
    started = time.perf_counter()
    for _ in range(_OPTIMIZER_STEPS):
        optimizer.step()
    return (time.perf_counter() - started) / _OPTIMIZER_STEPS


def _unroll_seconds(config: Config, model: Any, starts: State) -> float:
    """Returns the time of one imagined step of these worlds, with its gradient."""
    team = Team(model.spec, TeamSettings(config.agents.width, 1.0, VALUE_GRADIENTS))
    objective = Objective(0.99, config.agents.gae_lambda, None, lambda values: values.sum((-1, -2)))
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
