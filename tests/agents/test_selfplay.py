from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import captures, learned, reference
from lessons import lesson, self_play
from lessons import ppo as algorithm

from agents.learners import advantages
from agents.learners.module import SHARED, module_id, module_specs
from agents.learners.selfplay import session
from agents.settings import AgentsConfig
from agents.team import Team, TeamSettings
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import record
from world_model.data.state import ALIVE, TERMINATED, TRUNCATED

SETTINGS = AgentsConfig(width=32, seats=128, horizon=12, minibatch_size=512)


@pytest.fixture(scope="module")
def homing():
    return learned(*captures("toy_worlds:Homing", 80), steps=200)


def new_team(world):
    team = Team(world.model.spec, TeamSettings(32, return_scale=3.0))
    team.calibrate(world.starts)
    return team


@pytest.mark.parametrize(("last", "expected"), [(ALIVE, 1 + 5 - 2), (TRUNCATED, 1 + 5 - 2), (TERMINATED, 1 - 2)])
def test_only_termination_drops_the_next_value(last, expected):
    status = torch.tensor([[ALIVE], [last]])
    found = advantages.estimate(torch.tensor([[1.0]]), torch.tensor([[2.0], [10.0]]), status, gamma=0.5, lambda_=1.0)
    assert found.item() == expected


def test_nothing_after_an_ending_reaches_back():
    status = torch.tensor([[ALIVE], [TRUNCATED], [TRUNCATED]])
    found = advantages.estimate(torch.tensor([[0.0], [99.0]]), torch.zeros(3, 1), status, gamma=1.0, lambda_=1.0)
    assert found[0].item() == 0


def test_agents_trained_only_in_imagination_do_well_in_the_reference(homing, ray_session):
    def real_return(settings):
        trained = self_play(new_team(homing), homing, settings, 20_000).team
        with reference("toy_worlds:Homing") as opened:
            return np.mean(
                [record(opened, TeamPlayer(trained), seed, 99, lambda: None).mean_return() for seed in range(30)]
            )

    assert real_return(SETTINGS) > -2.5
    assert real_return(replace(SETTINGS, learning_rate=0.0)) < -5


@pytest.mark.parametrize("learners", [0, 1])
def test_a_remote_runner_always_has_the_learners_weights(homing, ray_session, learners):
    team = new_team(homing)
    with algorithm(team, homing, replace(SETTINGS, runners=1, learners=learners), 10_000) as ppo:

        def remote():
            (state,) = ppo.env_runner_group.foreach_env_runner(
                lambda runner: runner.module.get_state(), local_env_runner=False
            )
            return state[module_id(0)]

        first = remote()
        np.testing.assert_equal(
            {key: each for key, each in first.items() if key.startswith("network.")},
            {f"network.{key}": each.numpy() for key, each in team.networks[0].state_dict().items()},
        )
        ppo.train()
        np.testing.assert_equal(remote(), dict(ppo.learner_group.get_weights()[module_id(0)]))
        assert not np.array_equal(remote()["network.critic.0.weight"], first["network.critic.0.weight"])


def test_the_runner_and_rllib_agree_on_probabilities():
    team = new_team(learned(*captures("toy_worlds:Zoo", 4), steps=0))
    generator = torch.Generator().manual_seed(0)
    for network, spec in zip(team.networks, module_specs(team, 1).values(), strict=True):
        inputs = torch.randn(network.distribution(torch.zeros(8, network.input_width)).shape, generator=generator)
        drawn = network.draw(inputs, generator)
        theirs = spec.build().get_train_action_dist_cls().from_logits(inputs)
        expected = theirs.logp(drawn[:, 0] if len(network.choices) == 1 else drawn)
        torch.testing.assert_close(network.log_probability(inputs, drawn), expected)


def test_a_reloaded_team_keeps_its_normaliser(homing):
    team, raw = new_team(homing), torch.linspace(-3, 3, 7)[:, None]
    reloaded = Team.from_checkpoint(team.to_checkpoint())
    assert team.networks[0].encoder.std.item() != 1
    assert torch.equal(reloaded.networks[0].distribution(raw), team.networks[0].distribution(raw))


def test_a_wrong_observation_is_named(homing):
    with pytest.raises(ValueError, match="'walker_0' doesn't fit"):
        new_team(homing).act({"walker_0": np.zeros(3)})


def test_resumed_self_play_equals_unbroken_self_play(homing, ray_session):
    def opened():
        return session(new_team(homing), lesson(homing, SETTINGS, 3000))

    with opened() as unbroken, opened() as resumed:
        unbroken.iterate()
        resumed.restore(unbroken.save())
        assert [unbroken.iterate() for _ in range(2)] == [resumed.iterate() for _ in range(2)]
        assert resumed.result().team.to_checkpoint() == unbroken.result().team.to_checkpoint()
        assert resumed.result().curves == unbroken.result().curves


def test_a_pair_of_partners_are_paid_their_mean_reward_and_their_critic_sees_the_shared_state(ray_session):
    spec, episodes = captures("mpe2.simple_spread_v4", 4, kwargs={"N": 2})
    apart = [replace(episode, rewards=episode.rewards * np.float32([1, 6])) for episode in episodes]
    world = learned(spec, apart, steps=10)
    with algorithm(new_team(world), world, replace(SETTINGS, seats=2, horizon=1, minibatch_size=2), 10) as ppo:
        ppo.env_runner.module[module_id(0)].network.critic[-1].weight.data.zero_()
        batch = ppo.env_runner.sample().columns[module_id(0)]
        assert np.ptp(batch["value_targets"]) == 0 != batch["value_targets"][0]
        assert batch[SHARED].shape == (2, 2 * (len(spec.columns) + 1))
        ppo.train()
        assert ppo.learner_group.get_weights()[module_id(0)]["shared.weight"].any()
