from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import captures, learned
from lessons import self_play

from agents.adversary import Adversary
from agents.doubt import DoubtPrice
from agents.imagination import Imagination
from agents.settings import AgentsConfig
from agents.team import ADVERSARY, Team, TeamSettings
from prowl.mining.search.adversary_share import next_share
from world_model.data.timeline import Timeline
from world_model.scoring.ensemble import Ensemble
from world_model.simulation.checkpoint import pack

SETTINGS = AgentsConfig(width=32, seats=128, horizon=12, minibatch_size=256)


@pytest.fixture(scope="module")
def homing():
    spec, episodes = captures("toy_worlds:Homing", 80)
    world, team = learned(spec, episodes, steps=100), Team(spec, TeamSettings(32, return_scale=3.0))
    team.calibrate(world.starts)
    ensemble = Ensemble(world.model)
    ensemble.fit(world.model, Timeline(spec, episodes), 200, seed=0)
    return world, team, ensemble.requires_grad_(False), episodes


def test_the_ensemble_disagrees_outside_the_data(homing):
    world, _, ensemble, _ = homing
    inside, actions = world.starts.values_BNF, torch.zeros(len(world.starts), 1, 1)
    outside = inside + inside.max() - inside.min() + inside.std()
    assert (
        ensemble.doubt(world.model, outside, actions).mean()
        > 3
        > 1
        > ensemble.doubt(world.model, inside, actions).mean()
    )


def test_it_seeks_what_the_model_does_not_know_as_far_as_its_penalty_allows(homing, ray_session):
    world, team, ensemble, _ = homing

    def trained(kl_weight):
        terms = {"doubt": DoubtPrice(pack(ensemble.state_dict()), 10.0), "anchor": (team.to_checkpoint(), kl_weight)}
        result = self_play(team, world, SETTINGS, 8000, **terms)
        played = Imagination(world.model).play(result.team.networks, world.resets, 12, torch.Generator())
        (curve,) = result.curves.values()
        return ensemble.doubt(world.model, played.values_TBNF[:-1], played.actions_TBPA).mean(), curve["anchor_kl"][-1]

    (free_doubt, free_kl), (held_doubt, held_kl) = trained(0.01), trained(20.0)
    assert free_doubt > held_doubt + 0.5
    assert held_kl < 0.01 < free_kl


def test_it_is_stored_with_the_agents(homing):
    _, team, _, _ = homing
    agents = Team(team.spec, team.settings, seed=1)
    agents.adversary = Adversary(team, b"weights").to_bytes()
    stored = Adversary.of(Team.from_checkpoint(agents.to_checkpoint()))
    assert (stored.team.to_checkpoint().files, stored.ensemble) == (team.to_checkpoint().files, b"weights")


def test_its_share_follows_the_agents_need_and_its_own_finds(homing):
    world, _, _, episodes = homing

    def paid(reward, source="agents"):
        return replace(episodes[0], rewards=np.full_like(episodes[0].rewards, reward), source=source)

    def share(rewards, adversarys=None, budget=10_000, progress=0.0):
        by_cycle = [[paid(own), *([] if adversarys is None else [paid(adversarys, ADVERSARY)])] for own in rewards]
        return next_share(0.8, by_cycle, world.model.spec, budget, progress, None)

    assert share([0, 0, 0, 0]) == 0.8 and share([0, 0, 0, 0], progress=1.0) == 0
    assert share([0, 1, 1, 1, 1]) == 0  # The agents earn the best that anyone has found.
    improving, stalled = share([0, 0.1, 0.2, 0.3, 0.4], adversarys=1), share([0, 0.4, 0.4, 0.4, 0.4], adversarys=1)
    assert stalled > 2 * improving > 0
    assert share([0, 0, 0, 0], adversarys=1, budget=200) > 2 * share([0, 0, 0, 0], adversarys=-1, budget=200)
