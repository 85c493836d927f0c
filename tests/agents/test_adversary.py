import pytest
import torch
from agents.learners.adversary import adversary
from harness import captures, learned

from agents.imagination import Imagination
from agents.settings import AdversaryConfig, AgentsConfig
from agents.team import Team, TeamSettings
from world_model.data.timeline import Timeline

SETTINGS = AgentsConfig(width=32, seats=128, horizon=12, minibatch_size=256)


@pytest.fixture(scope="module")
def homing():
    spec, episodes = captures("toy_worlds:Homing", 80)
    world, team = learned(spec, episodes, steps=200), Team(spec, TeamSettings(32, return_scale=3.0))
    team.calibrate(world.starts)
    return world, team, Timeline(spec, episodes)


def odds_of_going_right(team, at):
    return float(team.networks[0].distribution(torch.tensor([at])).softmax(-1)[2].detach())


def test_it_seeks_the_models_weak_spot_as_far_as_its_penalty_allows(homing, ray_session):
    world, team, _ = homing

    def doubt(players):
        rollout = Imagination(world.model).play(players.networks, world.resets, 12, torch.Generator(), uncertainty=True)
        return sum(float(step.learnable_BN.mean()) for step in rollout.steps)

    def practised(kl_weight):
        with adversary(
            team, world.to_checkpoint(), SETTINGS, AdversaryConfig(steps=20_000, kl_weight=kl_weight), 0
        ) as it:
            while it.practise() < 10_000:
                pass
            return doubt(it.team) / doubt(team), it.kl

    (free_gain, free_kl), (held_gain, held_kl) = practised(0.01), practised(20.0)
    assert free_gain > 1.3 > held_gain
    assert held_kl < 0.01 < free_kl


def test_it_learns_from_the_regret_of_real_episodes(homing, ray_session):
    world, team, timeline = homing
    real = timeline.windows(timeline.firsts, 14)  # longer than the episodes
    went_left = (real.actions_BTPA[..., 0] == 0).transpose(0, 1).float()
    with adversary(team, world.to_checkpoint(), SETTINGS, AdversaryConfig(kl_weight=0.0), 0) as it:
        it.learn_from(real, went_left)
        assert odds_of_going_right(it.team, 0.0) < odds_of_going_right(team, 0.0) - 0.02
