"""Choosing imagined episodes to replay in the reference."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from agents.imagination import Imagination
from agents.team import Team
from infra.registry.tables import Cycle
from prowl.collecting import Game
from prowl.mining.replay import ReplayPlayer
from prowl.mining.screens import SCREENS, STEERING, Evidence, uncertainty
from prowl.mining.steering import SteeringPlayer
from prowl.runtime import Runtime
from prowl.worlds.players import TeamPlayer
from prowl.worlds.reference import first_states
from world_model.episode import Episode
from world_model.model import SimulationModel

RANDOM, ADVERSARY = "random", "adversary"
_MAX_ROUND = 48  # replays chosen at a time
_RECENT_EPISODES = 200
_AGENT_STEPS = 100_000  # imagined in a round: a large world is screened for fewer steps, and in fewer tries
_MIN_HORIZON = 40
_LOOKAHEAD_SEATS = 4  # a world with more participants than this gets fewer futures, for the same cost


def suspects(runtime: Runtime, cycle: Cycle, model: SimulationModel, team: Team, allowance: int) -> Iterator[Game]:
    """An endless supply. The screens take turns to pick their worst, and a share is picked at random."""
    screens = {each.__name__: each for each in SCREENS}
    return _picked(runtime, cycle, model, team, allowance, "mining", screens, runtime.config.mining.random_share)


def adversary_suspects(
    runtime: Runtime, cycle: Cycle, model: SimulationModel, adversary: Team, allowance: int, series: str
) -> Iterator[Game]:
    """The adversary's imagined episodes that promise the most regret. Each series has its own seeds."""
    return _picked(runtime, cycle, model, adversary, allowance, series, {ADVERSARY: uncertainty}, random_share=0.0)


def recent_episodes(runtime: Runtime, cycle: Cycle) -> list[Episode]:
    """From before this cycle, so that a resumed stage sees the same ones."""
    found: list[Episode] = []
    for number in reversed(range(cycle.id)):
        if len(found) < _RECENT_EPISODES:
            found = runtime.episodes.training(cycle=number) + found
    return found[-_RECENT_EPISODES:]


def _steered(model: SimulationModel, team: Team, futures: int, screen: Callable[[Evidence], Tensor]) -> SteeringPlayer:
    futures = min(futures, max(2, futures * _LOOKAHEAD_SEATS // len(model.spec.participants)))
    return SteeringPlayer(model, team, futures, lambda rollout: screen(Evidence(model.spec, rollout, ())))


def _picked(
    runtime: Runtime,
    cycle: Cycle,
    model: SimulationModel,
    team: Team,
    allowance: int,
    series: str,
    screens: Mapping[str, Callable[[Evidence], Tensor | None]],
    random_share: float,
) -> Iterator[Game]:
    settings = runtime.config.mining
    limit = settings.limit(model.spec.max_steps)
    picks = min(_MAX_ROUND, math.ceil(allowance / limit))
    seats = picks * settings.candidates * len(model.spec.participants)
    horizon = min(limit, max(_MIN_HORIZON, _AGENT_STEPS // (seats * settings.tries)))
    tries = min(settings.tries, max(1, _AGENT_STEPS // (seats * horizon)))
    recent = recent_episodes(runtime, cycle)
    imagination, agents = Imagination(model), TeamPlayer(team, explore=True)
    generator = torch.Generator().manual_seed(runtime.seed(cycle.id, f"screen for {series}"))
    seeds = (runtime.seed(cycle.id, series, index) for index in itertools.count())
    turns = itertools.cycle(screens)
    steered = {
        name: _steered(model, team, settings.lookahead, steering)
        for name, screen in screens.items()
        for steering in STEERING
        if settings.lookahead and screen is steering
    }
    while True:
        round_seeds = list(itertools.islice(seeds, picks * settings.candidates))
        frames = [runtime.reference.reset(seed) for seed in round_seeds]
        starts = first_states(model.spec, frames)
        start_of = torch.arange(len(starts)).repeat_interleave(tries)
        rollout = imagination.play(team.networks, starts[start_of], horizon, generator, uncertainty=True)
        evidence = Evidence(model.spec, rollout, recent)
        scores = {name: score for name, screen in screens.items() if (score := screen(evidence)) is not None}
        values_TBNF = torch.stack([rollout.start.values_BNF, *(step.state.values_BNF for step in rollout.steps)])
        status_TBN = rollout.status_TBN

        taken = torch.zeros(len(start_of), dtype=torch.bool)
        for _ in range(picks):
            if torch.rand((), generator=generator) < random_share:
                finder, score_B = RANDOM, torch.rand(len(start_of), generator=generator)
            else:
                finder = next(each for each in turns if each in scores)
                score_B = scores[finder]
            chosen = int(score_B.masked_fill(taken, -torch.inf).argmax())
            taken |= start_of == start_of[chosen]
            actions, values, status = (
                each[:, chosen].numpy() for each in (rollout.actions_TBPA, values_TBNF, status_TBN)
            )
            player = steered.get(finder) or ReplayPlayer(model, actions, values, status, settings.tolerance, agents)
            yield Game(player, round_seeds[start_of[chosen]], limit, finder)
