"""This module spends a cycle's mining steps in the reference: first the adversary's share, and then the screens'."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial

import numpy as np
import torch

from agents.team import Team
from infra.registry.tables import Cycle, Version
from prowl.execution import ray_resources
from prowl.execution.collecting import collect
from prowl.execution.context import HasReference, MiningContext
from prowl.execution.placement import host_algorithm
from prowl.mining.search.origins import Origin, Resets, Snapshots, offers_snapshots
from prowl.mining.search.suspects import adversary_suspects, suspects
from prowl.mining.search.variant_shares import Shares
from prowl.workspace import models
from prowl.workspace.cycles import cycle_name
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.policies import chosen_player
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.scoring import regret

PURPOSE = "mining"


def play_suspects(
    runtime: MiningContext,
    cycle: Cycle,
    world: Version,
    model: SimulationModel,
    team: Team,
    spent: int = 0,
    shares: Shares | None = None,
) -> tuple[list[Episode], float | None]:
    """Returns the real episodes, and the adversary's KL divergence from the agents if it played.

    `spent` is the number of steps that people's reports have already used. Without `shares`, variants take turns.
    """
    allowance = cycle.plan["steps"][PURPOSE] - spent
    if runtime.config.mining.source != "screens":
        return collect(runtime, cycle, PURPOSE, allowance, _unscreened(runtime, cycle, team)), None
    snapshots = Snapshots(runtime, runtime.world(world).starts, shares) if offers_snapshots(runtime) else None
    played, kl = _adversarial(runtime, cycle, world, model, team, snapshots or Resets(runtime, shares), allowance)
    parts: list[tuple[Origin, float]] = [(snapshots, runtime.config.mining.snapshot_share)] if snapshots else []
    for origin, share in (*parts, (Resets(runtime, shares), 1.0)):
        steps = int(share * (allowance - sum(map(len, played))))
        played += collect(runtime, cycle, PURPOSE, steps, suspects(runtime, cycle, model, team, steps, origin), played)
    return played, kl


def _adversarial(
    runtime: MiningContext,
    cycle: Cycle,
    world: Version,
    model: SimulationModel,
    team: Team,
    origin: Origin,
    allowance: int,
) -> tuple[list[Episode], float | None]:
    """The adversary trains in imagination, plays, learns from the regret that it really caused, and plays again."""
    config, limit = runtime.config, origin.limit
    half = int(allowance * config.adversary.share / 2)
    half = half // limit * limit or half  # whole episodes, where it affords one
    if not half:
        return [], None
    task = f"{cycle_name(cycle.id)}: imagined steps for the adversary"
    steps = math.ceil(config.adversary.steps / len(model.spec.participants))
    runtime.progress(task, 0, steps)
    from agents.learners.adversary import Adversary, adversary

    need = (
        ray_resources.adversary(config) if config.ray.address else ray_resources.ResourceRequest("The adversary", 0, 0)
    )
    runtime.require_ray(*astuple(need))
    checkpoint, seed = models.checkpoint_of(runtime.workspace, world), runtime.seed(cycle.id, "adversary")
    reset_share = float(isinstance(origin, Resets))
    make = partial(adversary, team, checkpoint, config.agents, config.adversary, seed, reset_share)
    with host_algorithm(runtime, need, make) as call:

        def play(earlier: list[Episode]) -> list[Episode]:
            rival = call(lambda learner: learner.team)
            games = adversary_suspects(runtime, cycle, model, rival, half, f"adversary after {len(earlier)}", origin)
            return earlier + collect(runtime, cycle, PURPOSE, half, games, earlier)

        while (done := call(Adversary.practise)) < steps:
            runtime.progress(task, done, steps)
        first = play([])
        if lessons := [episode for episode in first if not episode.validation]:
            timeline = Timeline(model.spec, lessons)
            real = timeline.windows(timeline.firsts, max(map(len, lessons)))
            errors_TBN = _one_step_errors(model, lessons, config.mining.forgive_chance)
            call(partial(Adversary.learn_from, real=real, errors_TBN=errors_TBN))
        return play(first), call(lambda learner: learner.kl)


def _one_step_errors(model: SimulationModel, episodes: Sequence[Episode], forgive_chance: bool) -> torch.Tensor:
    """Returns the errors with the shape [T, B, N], padded with zeros."""
    comparisons = regret.compare(model, episodes, horizon=1, forgive_chance=forgive_chance)
    return torch.nn.utils.rnn.pad_sequence(
        [torch.from_numpy(np.sum(comparison.errors, -1)) for comparison in comparisons]
    )


def _unscreened(runtime: HasReference, cycle: Cycle, team: Team) -> Iterator[Game]:
    settings = runtime.config.mining
    passive = settings.source == "captures"
    recorder = chosen_player(runtime.reference, runtime.config.policies.captures)
    finder, player = recorder if passive else ("agents", TeamPlayer(team, explore=True))
    limit = settings.limit(runtime.spec.max_steps)
    return (Game(player, runtime.seed(cycle.id, PURPOSE, index), limit, finder) for index in itertools.count())
